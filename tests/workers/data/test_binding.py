"""The batch may be any axis of an input, or none."""

import numpy as np
import pytest

from quantbench.errors import BadData, BadModel
from quantbench.inputs.compatibility import check_same_interface, check_takes_samples
from quantbench_workers.data.random_inputs import random_samples
from tests.workers.reading import Read, summary


def read(folder, inputs, rows, **spec):
    arrays = {
        name: np.random.default_rng(0).random((12, *row), np.float32) for name, row in rows.items()
    }
    np.savez(folder / "data.npz", **arrays)
    return Read(folder / "data.npz", summary(inputs), **spec).samples, arrays


@pytest.mark.parametrize(
    ("shape", "row", "spec", "of_four"),
    [
        ((10, "batch", 3), (10, 3), {}, (10, 4, 3)),
        ((10, None, 3), (10, 3), {}, (10, 4, 3)),
        (("time", "batch_size", 3), (10, 3), {}, (10, 4, 3)),
        (("a", "c", 3), (10, 3), {"task": {"batch_axis": {"x": 1}}}, (10, 4, 3)),
        (("a", "c", 3), (10, 3), {}, (4, 10, 3)),
        ((2, None, 8), (2, 1, 8), {}, (2, 4, 8)),
        ((3, 5, "N"), (3, 5), {}, (3, 5, 4)),
    ],
)
def test_samples_are_joined_along_the_batch_axis(tmp_path, shape, row, spec, of_four):
    samples, arrays = read(tmp_path, {"x": shape}, {"x": row}, **spec)

    batch = samples.for_timing(4)[0]["x"]

    assert (batch.shape, samples.binding.fixed_batch) == (of_four, None)
    assert batch.take(2, of_four.index(4)).ravel().tolist() == arrays["x"][2].ravel().tolist()


@pytest.mark.parametrize(("shape", "row"), [((), ()), ((1,), ()), ((2, 7), (2, 7))])
def test_an_input_without_a_batch_serves_all_samples_of_a_call(tmp_path, shape, row):
    samples, arrays = read(tmp_path, {"x": ("batch", 3), "t": shape}, {"x": (3,), "t": row})

    assert {name: x.shape for name, x in samples.for_timing(4)[0].items()} == {
        "x": (4, 3),
        "t": shape,
    }
    assert [each.feeds["t"].sum() for each in samples.batches()] == [x.sum() for x in arrays["t"]]


def test_an_empty_cache_can_be_swept(tmp_path):
    samples, _ = read(
        tmp_path, {"x": ("batch", 3), "past": ("batch", "length", 3)}, {"x": (3,), "past": (0, 3)}
    )
    assert [samples.for_timing(2, x)[0]["past"].shape for x in ({}, {"length": 5})] == [
        (2, 0, 3),
        (2, 5, 3),
    ]


def test_random_inputs_follow_the_batch_axis(tmp_path):
    samples = random_samples(summary({"x": (10, "batch", 3)}), 8, 0, tmp_path / "data.npz")
    assert samples.for_timing(4)[0]["x"].shape == (10, 4, 3)


def test_a_brought_file_may_take_another_width_but_not_another_kind(tmp_path):
    model, half, whole = (
        summary({"x": ("batch", 3)}, dtype=x) for x in ("float32", "float16", "int32")
    )
    samples, _ = read(tmp_path, {"x": ("batch", 3)}, {"x": (3,)})

    check_same_interface(model, "half", half)
    assert next(samples.fed_to(half.inputs).batches()).feeds["x"].dtype == np.float16
    with pytest.raises(BadModel, match="Only the widths"):
        check_same_interface(model, "whole", whole)


def test_a_brought_file_may_fix_a_free_axis_only_at_the_size_of_the_samples(tmp_path):
    samples, _ = read(tmp_path, {"x": ("batch", "length")}, {"x": (3,)})
    fitting, longer = (summary({"x": (1, length)}) for length in (3, 5))

    check_same_interface(samples.model, "longer", longer)
    check_takes_samples("fitting", fitting, samples.data, samples.binding)
    with pytest.raises(BadModel, match=r"as \[1, 5\], but the samples have shape \[12, 3\]"):
        check_takes_samples("longer", longer, samples.data, samples.binding)


@pytest.mark.parametrize("kind", ["rows.npz", "files", "rows.csv"])
def test_samples_are_refused_at_once_only_if_all_hold_nan(tmp_path, kind):
    def read_with(last):
        rows = np.array([[1, np.nan], [2, np.inf], [3, last]], np.float32)
        (tmp_path / "files").mkdir(exist_ok=True)
        for number, row in enumerate(rows):
            np.save(tmp_path / "files" / f"{number}.npy", row)
        np.savez(tmp_path / "rows.npz", x=rows, spare=rows * np.nan)
        np.savetxt(tmp_path / "rows.csv", rows, "%g", ",", header="a,b", comments="")
        return Read(tmp_path / kind, summary({"x": ("batch", 2)}))

    assert len(list(read_with(5).samples.batches())) == 1
    with pytest.raises(BadData, match=r"does not fit the model: .*NaN"):
        read_with(np.nan)
