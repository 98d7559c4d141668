"""Models and samples: right ones in every form, and wrong ones with the cause named."""

import io
import pickle
import tracemalloc
import zipfile

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from quantbench.errors import BadData, BadModel
from quantbench.inputs.plan import plan_dataset
from quantbench.schema.assets import Dataset, Manifest
from quantbench.schema.spec import Spec
from quantbench_workers.data.checks.detect import inspect_data
from quantbench_workers.data.random_inputs import random_samples
from quantbench_workers.data.samples import Samples
from quantbench_workers.models.check import inspect_model
from tests.builders import Net, classifier, images, run_model
from tests.workers.harness import samples_of

MODEL = classifier().SerializeToString()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def npz(save=np.savez, **arrays):
    buffer = io.BytesIO()
    save(buffer, **arrays)
    return buffer.getvalue()


def inspected(inspect, content, folder):
    (folder / "upload").write_bytes(content)
    return inspect(folder / "upload", "upload", folder / "scratch")


def with_weights_at(location):
    model = classifier()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, 0, 1728)
    model.graph.initializer[0].ClearField("raw_data")
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html><title>404</title>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "git lfs pull"),
        (pickle.dumps({"weights": 1}), "pickle"),
        (zipped({"archive/data.pkl": b""}), "PyTorch checkpoint"),
        (b"just some words", "not an ONNX model"),
        (zipped({"config.json": b"{}", "pytorch_model.bin": b""}), "pickle.*save_pretrained"),
        (npz(x=np.zeros(3)), "samples, not a model"),
        (zipped({"a.onnx": MODEL, "b.onnx": MODEL}), "2 .onnx files"),
        (zipped({"a.onnx": MODEL})[:-30], "damaged zip"),
        (zipped({"../a.onnx": MODEL}), "outside the archive"),
        (with_weights_at("w.bin"), "'w.bin', which is missing"),
        (with_weights_at("../w.bin"), "outside its own folder"),
        (zipped({"a.onnx": with_weights_at("w.bin"), "w.bin": b"short"}), "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_model_file_is_recognised(tmp_path, content, message):
    with pytest.raises(BadModel, match=message):
        inspected(inspect_model, content, tmp_path)


@given(st.integers(1, len(MODEL) - 1))
def test_a_model_that_is_cut_off_anywhere_is_refused(tmp_path, length):
    with pytest.raises(BadModel, match="truncated"):
        inspected(inspect_model, MODEL[:length], tmp_path)


def test_a_zip_as_macos_makes_it_gives_the_model_and_its_weights(tmp_path):
    files = {"net/A.ONNX": with_weights_at("w.bin"), "net/w.bin": bytes(1728)}
    litter = {"__MACOSX/net/._A.ONNX": b"", "net/.DS_Store": b""}

    found = inspected(inspect_model, zipped(files | litter), tmp_path)

    assert set(found.files) == {"model.onnx", "w.bin"}
    assert found.summary.inputs[0].shape == ("batch", 3, 8, 8)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (MODEL, "not an .npz, a table"),
        (npz(x=np.zeros((9, 99)))[:-99], "damaged"),
        (npz(x=np.ones((9, 999))).replace(np.ones(1).tobytes(), bytes(8), 1), "damaged"),
        (npz(), "no arrays"),
        (npz(x=np.array([{}, []], object)), "pickled"),
        (npz(x=np.zeros((0, 3))), "no samples"),
        (npz(x=np.zeros((4, 3)), labels=np.zeros(5)), "'x' has 4, 'labels' has 5"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_data_file_is_recognised(tmp_path, content, message):
    with pytest.raises(BadData, match=message):
        inspected(inspect_data, content, tmp_path)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"arr_0": images(4)}, "Rename 'arr_0' to 'image'"),
        ({"image": images(4).transpose(0, 2, 3, 1)}, r"Transpose it to \[samples, 3, 8, 8\]"),
        ({"image": images(4)[:, :, :4]}, r"shape \[4, 3, 4, 8\]"),
        ({"image": images(4).astype(np.uint8)}, "holds uint8, but the model takes float32"),
        ({"image": images(4), "labels": [1, 2, 3, 10]}, "from 0 to 9"),
    ],
)
def test_data_that_does_not_fit_the_model_is_told_how_to(tmp_path, arrays, message):
    samples = samples_of(classifier(), arrays, tmp_path)
    dataset = Dataset(name="mine", manifest=Manifest(entry="", files={}), summary=samples.data)
    with pytest.raises(BadData, match=message):
        plan_dataset(samples.model, dataset, Spec(), scored=True)


PICTURES, LABELS = images(5), np.arange(5)


@pytest.mark.parametrize(
    "content",
    [
        npz(np.savez_compressed, image=PICTURES, labels=LABELS),
        npz(image=PICTURES.astype(np.float64), labels=LABELS.astype(np.float32)),
        npz(image=np.asfortranarray(PICTURES), labels=LABELS[:, None]),
        npz(image=PICTURES.astype(">f4"), labels=LABELS.astype(np.uint8), ids=LABELS),
        npz(image=PICTURES[:, None], labels=LABELS),
        zipped({"folder/data.npz": npz(image=PICTURES, labels=LABELS)}),
    ],
    ids=["compressed", "float64", "column-major", "big-endian", "stacked-batches", "zipped"],
)
def test_samples_read_alike_however_they_were_saved(tmp_path, content):
    model = inspected(inspect_model, MODEL, tmp_path).summary
    found = inspected(inspect_data, content, tmp_path)

    batches = list(Samples.of(found.files[found.entry], model, found.summary).batches())

    assert_array_equal(
        np.concatenate([each.feeds["image"] for each in batches]), PICTURES, strict=True
    )
    assert_array_equal(np.concatenate([each.labels for each in batches]).ravel(), LABELS)


def test_integers_that_do_not_fit_are_refused_rather_than_wrapped(tmp_path):
    net = Net()
    model = net.model(net.op("Neg", net.input("ids", "batch", dtype=np.int32)))
    with pytest.raises(BadData, match="do not fit int32"):
        list(samples_of(model, {"ids": np.array([1, 2**40])}, tmp_path).batches())


@given(count=st.integers(2, 30), taken=st.integers(1, 29), batch=st.integers(1, 4))
def test_a_split_gives_every_row_to_exactly_one_side(tmp_path, count, taken, batch):
    data = {"image": images(count), "labels": np.arange(count)}
    sides = samples_of(classifier(batch), data, tmp_path).split(taken, seed=3)

    batches = [each for side in sides for each in side.batches()]

    assert sorted(label for each in batches for label in each.labels) == list(range(count))
    assert {len(each.feeds["image"]) for each in batches} == {batch}


def test_reading_holds_a_few_rows_at_a_time(tmp_path):
    samples = samples_of(classifier(), {"image": images(100).repeat(300, axis=0)}, tmp_path)

    tracemalloc.start()
    rows = sum(batch.size for batch in samples.batches())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert rows == 30_000
    assert peak < samples.data.size_bytes / 5


def test_random_inputs_fit_free_axes_scalars_and_indices(tmp_path):
    net = Net()
    ids = net.input("ids", "batch", "length", dtype=np.int64)
    model = net.model(net.op("Mul", net.op("Gather", net.random(2, 3), ids), net.input("gain")))
    summary = inspected(inspect_model, model.SerializeToString(), tmp_path).summary

    batch = next(random_samples(summary, 4, 0, tmp_path / "random.npz").batches())

    assert run_model(model, batch.feeds)[0].shape == (1, 64, 3)


def test_weights_that_link_out_of_the_models_folder_are_refused(tmp_path):
    (folder := tmp_path / "model").mkdir()
    (folder / "model.onnx").write_bytes(with_weights_at("w.bin"))
    (tmp_path / "private").write_bytes(bytes(1728))
    (folder / "w.bin").symlink_to(tmp_path / "private")
    with pytest.raises(BadModel, match="outside its own folder"):
        inspect_model(folder, "model", tmp_path / "scratch")
