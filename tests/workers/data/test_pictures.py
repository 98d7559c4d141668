"""Folders and archives of images, and of one file for each sample."""

import io
import shutil
import tarfile
import zipfile

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import numpy_helper
from PIL import Image
from safetensors.numpy import save_file

from quantbench.errors import BadData, TooLarge
from quantbench.files import archives
from quantbench.files.file_lists import files_listed_in
from quantbench_workers.data.formats import pictures
from tests.workers.reading import Read, summary

MODEL = summary({"x": ("batch", 3, 4, 6)})
NAMED = summary({"x": ("batch", 3, 4, 6)}, ("batch", 3), classes=("dog", "tabby, house cat", "emu"))
RAW = {"preset": "raw"}
GREYS = np.arange(24, dtype=np.uint8).reshape(4, 6) * 10
COLOURS = np.stack([GREYS, GREYS[::-1], 255 - GREYS], axis=-1)


def folder_of(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(COLOURS).save(root / name, "PNG")
    return root


def upright_by_exif(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(COLOURS)).save(path, "PNG", exif=exif)


@pytest.mark.parametrize(
    ("save", "wanted"),
    [
        (lambda path: Image.fromarray(COLOURS).convert("RGBA").save(path, "PNG"), COLOURS),
        (lambda path: Image.new("RGBA", (6, 4)).save(path, "PNG"), np.full((4, 6, 3), 255)),
        (lambda path: Image.fromarray(COLOURS).convert("CMYK").save(path, "TIFF"), COLOURS),
        (lambda path: Image.fromarray(GREYS).save(path, "BMP"), np.dstack([GREYS] * 3)),
        (
            lambda path: Image.fromarray(GREYS * np.uint16(257)).save(path, "PNG"),
            np.dstack([GREYS] * 3),
        ),
        (upright_by_exif, COLOURS),
    ],
    ids=["rgba", "transparent", "cmyk", "grey", "16-bit", "exif"],
)
def test_a_picture_is_read_as_a_viewer_shows_it(tmp_path, save, wanted):
    save(tmp_path / "PHOTO.JPG")
    assert_array_equal(Read(tmp_path, MODEL, pictures=RAW).rows[0], wanted.transpose(2, 0, 1))


def test_settings_give_the_crop_the_order_the_normalisation_and_the_layout(tmp_path):
    model = summary({"x": ("batch", 2, 2, 3)})
    settings = {"resize": 4, "channels": "BGR", "scale": 2, "mean": "1, 2, 3", "std": 4}
    [row] = Read(folder_of(tmp_path, ["a.png"]), model, pictures=settings).rows
    assert_allclose(row, (2.0 * COLOURS[1:3, 2:4, ::-1] - [1, 2, 3]) / 4)


@pytest.mark.parametrize("packing", [None, "zip", "gztar"])
def test_class_folders_match_by_name_whatever_litter_lies_around(tmp_path, packing):
    names = ["House_Cat/a.png", "Dog/b.PNG", "Dog/.hidden.png", "__MACOSX/Dog/._b.PNG"]
    source = folder_of(tmp_path / "set" / "pets", names).parent
    (source / "pets/Dog/broken.jpg").write_bytes(b"\xff\xd8\xff cut off")
    (source / "pets/.DS_Store").write_bytes(b"\0")
    (source / "pets/README.txt").write_text("Pets.")
    if packing:
        source = tmp_path / shutil.make_archive(tmp_path / "pets", packing, source)

    read = Read(source, NAMED)

    assert read.labels == [0, 1]
    assert "1 of the 3 images cannot be read, and were left out: 'Dog/broken.jpg'" in read.notes


def test_folders_that_cannot_be_the_class_order_are_not_scored_and_those_that_can_are(tmp_path):
    folder_of(tmp_path, ["b/1.png", "a/2.png"])
    assert Read(tmp_path, MODEL).labels == [0, 1]
    read = Read(tmp_path, summary({"x": ("batch", 3, 4, 6)}, ("batch", 10)))
    assert read.labels == [None, None]
    assert "cannot be the class order" in read.notes


def test_numbered_folders_are_class_numbers(tmp_path):
    model = summary({"x": ("batch", 3, 4, 6)}, ("batch", 11))
    assert Read(folder_of(tmp_path, ["10/a.png", "2/a.png"]), model).labels == [10, 2]


@pytest.mark.parametrize("start", ["", "Labels.csv"])
def test_a_table_of_labels_finds_its_pictures_and_names_those_that_it_does_not(tmp_path, start):
    folder_of(tmp_path, ["all/a.png", "all/b.png"])
    rows = "Label;File\r\nEMU;all\\b.png\r\ndog;all/a.png\r\ndog;gone.png\r\n"
    (tmp_path / "Labels.csv").write_text(rows, "utf-16")
    read = Read(tmp_path / start, NAMED)
    assert read.labels == [0, 2]
    assert "1 file in Labels.csv is missing: 'gone.png'" in read.notes


def test_a_workbook_takes_its_pictures_along_though_it_is_a_zip(tmp_path):
    source = folder_of(tmp_path / "set", ["a.png", "unlisted.png"])
    book = openpyxl.Workbook()
    for row in (["file", "label"], ["a.png", "dog"]):
        book.active.append(row)
    book.save(source / "val.xlsx")
    archive = tmp_path / shutil.make_archive(source, "zip", source)

    assert files_listed_in(source / "val.xlsx") == {"a.png": source / "a.png"}
    assert files_listed_in(source) == files_listed_in(archive) == {}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["train/dog/a.png", "val/dog/a.png"], "parts of a data set"),
        (["dog/a.png", "emus/a.png"], "'emus' is none of the model's classes. Did you mean 'emu'"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, names, message):
    with pytest.raises(BadData, match=message):
        Read(folder_of(tmp_path, names), NAMED)


def test_limits_are_kept(tmp_path, monkeypatch):
    source = folder_of(tmp_path / "set", ["a.png", "b.png"])
    packed = [tmp_path / shutil.make_archive(source, kind, source) for kind in ("zip", "tar")]
    for module, limit, paths in (
        (pictures, "MAX_PIXELS", [source]),
        (archives, "MAX_ENTRIES", [source, *packed]),
        (archives, "MAX_UNPACKED_BYTES", packed),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(module, limit, 1)
            for path in paths:
                with pytest.raises(TooLarge):
                    Read(path, MODEL)


def test_a_long_zip_is_refused_before_its_list_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)  # so that it writes the long form
    source = folder_of(tmp_path / "set", ["a.png", "b.png"])
    packed = tmp_path / shutil.make_archive(source, "zip", source)
    monkeypatch.setattr(archives, "MAX_ENTRIES", 1)
    monkeypatch.delattr(zipfile, "ZipFile")
    with pytest.raises(TooLarge, match="holds over 1 files"):
        archives.open_zip(packed, "set.zip")


@pytest.mark.parametrize(
    ("name", "kind"), [("../a.png", tarfile.REGTYPE), ("a.png", tarfile.SYMTYPE)]
)
def test_no_path_in_a_tar_leads_out_of_it(tmp_path, name, kind):
    with tarfile.open(tmp_path / "set.tar", "w") as archive:
        entry = tarfile.TarInfo(name)
        entry.type, entry.linkname = kind, "../elsewhere"
        archive.addfile(entry, io.BytesIO())
    with pytest.raises(BadData, match=r"outside the archive|is a link"):
        Read(tmp_path / "set.tar", MODEL)


ROWS = np.arange(36, dtype=np.float32).reshape(12, 3)


def as_test_sets(folder):
    for number, row in enumerate(ROWS):
        (own := folder / f"test_data_set_{number}").mkdir()
        for name in ("input_0.pb", "output_0.pb"):
            (own / name).write_bytes(numpy_helper.from_array(row[None]).SerializeToString())


@pytest.mark.parametrize(
    "save",
    [
        lambda folder: np.save(folder / "anything.npy", ROWS.astype(float)),
        lambda folder: save_file({"x": ROWS}, folder / "data.safetensors"),
        lambda folder: [np.save(folder / f"sample{n}.npy", row) for n, row in enumerate(ROWS)],
        lambda folder: [np.savez(folder / f"{n}.npz", x=row) for n, row in enumerate(ROWS)],
        as_test_sets,
    ],
    ids=["npy", "safetensors", "npy-each", "npz-each", "test-sets"],
)
def test_arrays_read_alike_in_every_container(tmp_path, save):
    save(tmp_path)
    read = Read(tmp_path, summary({"x": ("batch", 3)}))
    assert_array_equal(read.values, ROWS, strict=True)
    assert read.samples.binding.fixed_batch is None


def test_samples_of_different_sizes_are_scored_whole_and_timed_at_a_middling_size(tmp_path):
    for length in (2, 5, 9):
        np.savez(tmp_path / f"{length}.npz", x=np.ones(length), labels=length % 2)
    read = Read(tmp_path, summary({"x": ("batch", "time")}))
    assert ([len(row) for row in read.rows], read.labels) == ([2, 5, 9], [0, 1, 1])
    assert read.samples.for_timing(4)[0]["x"].shape == (4, 5)


def test_a_model_with_one_output_takes_the_labels_of_pictures_as_quantities(tmp_path):
    folder_of(tmp_path, ["a.png", "b.png", "c.png"])
    (tmp_path / "labels.csv").write_text(",image_id,age\n0,b,7\n1,a,31.5\n")
    read = Read(tmp_path, summary({"x": ("batch", 3, 4, 6)}, ("batch", 1)))
    assert_array_equal(read.labels, [31.5, 7, np.nan])


def test_another_channel_order_turns_the_presets_mean_round_too(tmp_path):
    folder_of(tmp_path, ["a.png"])
    rgb, bgr = (Read(tmp_path, MODEL, pictures={"channels": x}).values for x in ("rgb", "bgr"))
    assert_array_equal(bgr, rgb[:, ::-1])
