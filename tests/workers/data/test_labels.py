"""Labels are the same classes however they are spelt, and wherever they are kept."""

import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

from quantbench.errors import BadData
from quantbench.inputs.labels import class_numbers
from quantbench_workers.data.formats import npz
from tests.workers.data.test_pictures import folder_of
from tests.workers.reading import Read, summary

TWELVE = summary({"x": ("batch", 2)}, ("batch", 12))
ROWS = np.arange(24, dtype=np.float32).reshape(12, 2) / 4
CLASSES = np.arange(12)[::-1].copy()


@pytest.mark.parametrize("delimiter", [",", " ", "\t", ";", ", "])
@pytest.mark.parametrize("fmt", ["%.18e", "%.3f", "%g", "%10.4f", "%.2E"])
@pytest.mark.parametrize("comments", ["# ", ""])
def test_a_table_from_savetxt_keeps_its_classes(tmp_path, delimiter, fmt, comments):
    header = delimiter.join(["label", "a", "b"])
    np.savetxt(tmp_path / "t", np.c_[CLASSES, ROWS], fmt, delimiter, "\n", header, "", comments)
    # With semicolons, 1.250 may be a thousand and more.
    read = Read(tmp_path / "t", TWELVE, table={"decimal": "point"} if delimiter == ";" else {})
    assert (read.values.tolist(), read.labels) == (ROWS.tolist(), CLASSES.tolist())


@given(
    st.sets(st.integers(-1, 999), min_size=1),
    st.sampled_from(["{:.18e}", "{:.3E}", "{:.1f}", "{:+d}", "{:04d}"]),
    st.sampled_from(".,"),
)
def test_a_class_number_is_itself_in_any_notation(numbers, form, mark):
    written = {form.format(number).replace(".", mark): number for number in numbers}
    assert class_numbers(list(written), (), 1000) == (written, [])


def test_classes_that_are_named_by_numbers_match_in_any_notation():
    assert class_numbers(["1.0e+01", "5.00"], ("5", "10"), 2)[0] == {"1.0e+01": 1, "5.00": 0}


def test_fractions_as_classes_are_sorted_by_value():
    numbers, _ = class_numbers(["1.5e+00", "1.05e+01", "5.0e-01"], (), 3)
    assert numbers == {"5.0e-01": 0, "1.5e+00": 1, "1.05e+01": 2}


@given(st.sets(st.text("abz", min_size=1, max_size=3), min_size=2, max_size=6), st.data())
def test_letter_case_never_moves_a_class(names, data):
    cases = st.sets(st.sampled_from([str.lower, str.upper, str.title]), min_size=1)
    wanted = {case(name): n for n, name in enumerate(sorted(names)) for case in data.draw(cases)}
    assert class_numbers(sorted(wanted), (), len(names))[0] == wanted


def test_the_note_says_where_capitals_first_would_give_another_order():
    assert "capitals not put first" in class_numbers(["Spam", "ham"], (), 2)[1][0]
    assert "capitals" not in class_numbers(["Ham", "Spam"], (), 2)[1][0]


CONTAINERS = {
    "npz": lambda folder, arrays: np.savez(folder / "data.npz", **arrays),
    "npy": lambda folder, arrays: [np.save(folder / name, x) for name, x in arrays.items()],
    "safetensors": lambda folder, arrays: save_file(arrays, folder / "data.safetensors"),
    "npz-each": lambda folder, arrays: [
        np.savez(folder / f"{n}.npz", **{name: x[n] for name, x in arrays.items()})
        for n in range(12)
    ],
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("name", ["labels", "label", "Labels", "LABEL", "target", "y_true"])
def test_an_array_named_like_labels_is_the_labels(tmp_path, container, name):
    CONTAINERS[container](tmp_path, {"x": ROWS, name: CLASSES})
    read = Read(tmp_path, TWELVE)
    assert (read.values.tolist(), read.labels) == (ROWS.tolist(), CLASSES.tolist())
    assert (f"Labels are read from '{name}'" in read.notes) == (name != "labels")


def test_such_an_array_may_hold_class_names_and_lie_beside_an_unnamed_input(tmp_path):
    CONTAINERS["npy"](tmp_path, {"features": ROWS[:2], "Label": np.array(["Dog", "cat"])})
    assert Read(tmp_path, summary({"x": ("n", 2)}, classes=("cat", "dog"))).labels == [1, 0]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("more", [{}, {"target": CLASSES}], ids=["alone", "with-a-target"])
def test_an_array_that_the_model_takes_is_not_the_labels(tmp_path, container, more):
    conditions = np.arange(12, dtype=np.float32)
    CONTAINERS[container](tmp_path, {"label": conditions, "x": ROWS, **more})

    read = Read(tmp_path, summary({"label": ("n",), "x": ("n", 2)}, ("n", 12)))

    assert read.values.tolist() == conditions.tolist()
    assert read.labels == (CLASSES.tolist() if more else [None] * 12)


def test_labels_itself_comes_before_any_other_name(tmp_path):
    CONTAINERS["npz"](tmp_path, {"x": ROWS, "label": CLASSES * 0, "labels": CLASSES})
    assert Read(tmp_path, TWELVE).labels == CLASSES.tolist()


@pytest.mark.parametrize("container", CONTAINERS)
def test_an_empty_cache_is_fed_row_by_row(tmp_path, container):
    CONTAINERS[container](tmp_path, {"x": ROWS, "past": np.zeros((12, 0, 8), np.float32)})
    read = Read(tmp_path, summary({"x": ("n", 2), "past": ("n", "length", 8)}))
    assert [each.feeds["past"].shape for each in read.samples.batches()] == [(1, 0, 8)] * 12
    assert read.values.tolist() == ROWS.tolist()


def test_an_empty_array_in_column_major_order_has_its_rows(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("a.npy", "w") as file:
        header = {"descr": "<f4", "fortran_order": True, "shape": (3, 0, 2)}
        np.lib.format.write_array_header_1_0(file, header)
    assert [each.shape for each in npz.chunks(tmp_path / "a.npz", "a")] == [(3, 0, 2)]


def test_arrays_that_are_all_empty_are_no_samples(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.zeros((10**9, 0)))
    with pytest.raises(BadData, match=r"Every array .* is empty"):
        Read(tmp_path, TWELVE)


PETS = summary({"x": ("batch", 3, 4, 6)}, ("batch", 3), classes=("cat", "dog", "text"))


@pytest.mark.parametrize(
    "table",
    [
        "p0.png,dog\np1.png,cat\np2.png,text\n",
        "p2.png,text\np0.png,dog\np1.png,cat\n",
        "dog,p0.png\ncat,p1.png\ntext,p2.png\n",
        "p0.png 1\np1.png 0\np2.png 2\n",
        "id,image_name,label\n5,p0.png,dog\n6,p1.png,cat\n7,p2.png,text\n",
        "id,species,photo\n5,dog,p0.png\n6,cat,p1.png\n7,text,p2.png\n",
    ],
)
@pytest.mark.parametrize("start", ["", "labels.csv"])
def test_the_column_that_names_pictures_is_found_with_any_header_or_none(tmp_path, table, start):
    folder_of(tmp_path, ["p0.png", "p1.png", "p2.png"])
    (tmp_path / "labels.csv").write_text(table)
    assert Read(tmp_path / start, PETS).labels == [1, 0, 2]


@pytest.mark.parametrize(
    "table", ["p0,dog\np1,cat\n", "id,source,stem,label\n1,web,p0,dog\n0,web,p1,cat\n"]
)
def test_pictures_may_be_named_by_their_stems(tmp_path, table):
    folder_of(tmp_path, ["p0.png", "p1.png"])
    (tmp_path / "labels.csv").write_text(table)
    assert Read(tmp_path, PETS).labels == [1, 0]


@pytest.mark.parametrize("start", ["", "labels.csv"])
def test_the_spec_says_how_a_table_of_labels_is_read(tmp_path, start):
    folder_of(tmp_path, ["ø.png", "å.png"])
    (tmp_path / "labels.csv").write_text("by:us\nwho:what\nå.png:dog\nø.png:cat\n", "cp865")
    table = {"delimiter": ":", "encoding": "cp865", "header": 2}

    read = Read(tmp_path / start, PETS, table=table)

    assert read.labels == [1, 0]
    assert read.summary.table_reading.model_dump() == table
