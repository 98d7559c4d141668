"""Tell what kind of samples a user has brought, check them, and summarise them."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from quantbench.errors import BadData
from quantbench.files import archives
from quantbench.files.archives import Files
from quantbench.files.file_lists import files_and_labels, files_beside, lists_files, lists_sound
from quantbench.files.kinds import checked_kind, holds_files
from quantbench.files.tables import TABLE_SUFFIXES, Grid, open_grid
from quantbench.files.text_tables import PICTURE, SOUND
from quantbench.inputs.labels import named_like_labels
from quantbench.schema.assets import LABELS, DataSummary, Inspected
from quantbench.schema.options.preprocessing import GUESS, TableFormat
from quantbench.text import listed
from quantbench_workers.data.checks.annotations.base import start_of
from quantbench_workers.data.checks.annotations.coco import is_coco
from quantbench_workers.data.checks.annotations.pictures import annotated
from quantbench_workers.data.checks.annotations.squad import is_squad, squad_grid
from quantbench_workers.data.checks.annotations.tags import (
    conll_sentences,
    inspect_sentences,
    listed_sentences,
)
from quantbench_workers.data.checks.arrays import inspect_npy, inspect_npz, inspect_safetensors
from quantbench_workers.data.checks.files import (
    ARRAY_SUFFIXES,
    TEST_INPUT,
    inspect_sample_files,
    inspect_test_sets,
)
from quantbench_workers.data.checks.labels import Labelling, from_table, labels_for
from quantbench_workers.data.checks.pictures import inspect_pictures
from quantbench_workers.data.checks.plain_text import TEXT_SUFFIXES, with_plain_text
from quantbench_workers.data.checks.table import inspect_table

_BRING = "Bring a folder or zip of images or audio, a table, or .npz, .npy or safetensors arrays."
_WELCOME = ("json", "npy", "gzip", "parquet", "xlsx", "safetensors")
_DOCUMENT = re.compile(
    r".*\.(txt|md|json|xml|ya?ml|pdf|html|names|cache)|(.*/)?obj\.data|(.*/)?(readme|licen[cs]e)",
    re.IGNORECASE,
)
_MOST_INPUTS = 16


def inspect_data(
    path: Path, filename: str, scratch: Path, table: TableFormat = GUESS
) -> Inspected[DataSummary]:
    """`table` is for a table of samples, and for a table of labels among files."""
    scratch.mkdir(parents=True, exist_ok=True)
    kind = checked_kind(path, filename, BadData, _BRING, _WELCOME)
    if kind == "npy":
        return inspect_npy(
            {"input" if Path(filename).stem == LABELS else filename: path}, filename, scratch
        )
    if kind == "safetensors":
        return inspect_safetensors(path, filename, scratch)
    if holds_files(path, kind):
        if not path.is_dir() and archives.is_zip(path) and _is_npz(path, filename):
            return inspect_npz(path, filename, by_name=not filename.lower().endswith(".zip"))
        return _inspect_files(
            archives.files_of(path, filename, scratch, BadData), filename, scratch, table
        )
    if kind == "gzip":
        unpacked = archives.gunzipped(path, filename, scratch, BadData)
        return inspect_data(unpacked, filename.removesuffix(".gz"), scratch / "inner", table)
    as_table = partial(_inspect_text, path, kind, filename, scratch, table)
    if not kind and filename.lower().endswith(TEXT_SUFFIXES):
        return with_plain_text(as_table, path, scratch, table.encoding)
    return as_table()


def _inspect_text(
    path: Path, kind: str, filename: str, scratch: Path, table: TableFormat
) -> Inspected[DataSummary]:
    if kind in ("", "json"):
        if is_squad(start := start_of(path)):
            return inspect_table(squad_grid(path, filename), filename, scratch)
        if is_coco(start):
            raise BadData(
                f"'{filename}' is COCO's JSON, without its images.",
                "Bring the folder, or a zip, that holds both.",
            )
        if sentences := conll_sentences(path, filename, table):
            return inspect_sentences(sentences, filename, scratch)
    grid = open_grid(path, filename, table)
    if lists_files(grid):
        return _inspect_listed_files(path, grid, filename, scratch)
    if sentences := listed_sentences(grid, filename):
        return inspect_sentences(sentences, filename, scratch)
    return inspect_table(grid, filename, scratch)


def _is_npz(path: Path, filename: str) -> bool:
    with archives.open_zip(path, filename) as archive:
        names = [entry.filename for entry in archives.members(archive)]
    arrays = [name for name in names if name.endswith(".npy")]
    if filename.lower().endswith(".npz") and arrays:
        return len(names) <= _MOST_INPUTS or not any("/" in name for name in names)
    return not names or (len(names) > 1 and _are_columns(arrays, names)) or names == arrays[:1]


def _inspect_files(
    files: Files, filename: str, scratch: Path, table: TableFormat
) -> Inspected[DataSummary]:
    if inputs := list(filter(TEST_INPUT.fullmatch, files)):
        return inspect_test_sets(inputs, files, scratch)
    content = [name for name in files if not _DOCUMENT.fullmatch(name)] or list(files)
    arrays = [name for name in content if name.lower().endswith(ARRAY_SUFFIXES)]
    clips = {name: files[name] for name in filter(SOUND.fullmatch, content)}
    picture_count = sum(1 for _ in filter(PICTURE.fullmatch, content))
    if len(clips) > max(picture_count, len(arrays)):
        labelling = labels_for(clips, files, table, of_sound=True)
        return _inspect_sound(clips, labelling, filename, scratch)
    if picture_count > len(arrays):
        # Whatever else is there is tried too, so that no image goes unnoticed for its name.
        pictures = {x: files[x] for x in content if not x.lower().endswith(TABLE_SUFFIXES)}
        if found := annotated(pictures, files):
            labelling = Labelling({})
            with suppress(BadData):  # a classifier may still go by their folders
                labelling = labels_for(found.pictures, files, table)
            labelling = replace(labelling, notes=found.notes)
            return inspect_pictures(found.pictures, labelling, filename, scratch, found.annotator)
        return inspect_pictures(pictures, labels_for(pictures, files, table), filename, scratch)
    if len(content) == 1:
        return inspect_data(files[content[0]], Path(content[0]).name, scratch / "inner", table)
    if arrays and _are_columns(arrays, content):
        return inspect_npy({name: files[name] for name in arrays}, filename, scratch)
    if arrays:
        return inspect_sample_files(arrays, files, scratch, table)
    raise BadData(
        f"It is not clear which file of '{filename}' holds the samples: {listed(content)}.",
        f"Bring that one alone. {_BRING}",
    )


def _are_columns(arrays: list[str], content: list[str]) -> bool:
    """Whether each file is one input of all samples. Files that are samples are numbered."""
    if len(arrays) > _MOST_INPUTS or any("/" in x or not x.endswith(".npy") for x in content):
        return False
    stems = [Path(name).stem for name in arrays]
    has_labels = LABELS in stems or bool(named_like_labels(stems))
    return has_labels or len({re.sub(r"\d+", "", stem) for stem in stems}) == len(stems)


def _inspect_listed_files(
    table: Path, grid: Grid, filename: str, scratch: Path
) -> Inspected[DataSummary]:
    """A table on its own names files in its folder, and no others are wanted."""
    rows, of_sound = files_and_labels(grid, filename), lists_sound(grid)
    files = files_beside(table, rows)
    labelling = from_table(files, grid, rows, filename, of_sound=of_sound)
    return (_inspect_sound if of_sound else inspect_pictures)(files, labelling, filename, scratch)


def _inspect_sound(
    files: Files, labelling: Labelling, filename: str, scratch: Path
) -> Inspected[DataSummary]:
    from quantbench_workers.data.checks.sound import inspect_sound  # it needs an extra

    return inspect_sound(files, labelling, filename, scratch)
