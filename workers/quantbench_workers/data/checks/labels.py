"""Find the labels of samples that are files: in a table beside them, or in their folders' names."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath

from quantbench.errors import BadData
from quantbench.files.archives import Files
from quantbench.files.picture_lists import listed_in
from quantbench.files.tables import TABLE_SUFFIXES, Grid, open_grid
from quantbench.files.text_tables import is_header
from quantbench.inputs.labels import plain_name
from quantbench.inputs.tables import LABEL_COLUMNS
from quantbench.schema.assets import TableReading
from quantbench.schema.options.preprocessing import TableFormat
from quantbench.text import listed

_SPLITS = {"train", "training", "val", "valid", "validation", "test", "calibration", "evaluation"}

Labels = dict[str, str | None]  # by file


@dataclass(frozen=True)
class Labelling:
    labels: Labels
    notes: tuple[str, ...] = ()
    reading: TableReading = field(default_factory=TableReading)  # of the table that gave them


def labels_for(samples: Collection[str], files: Files, asked: TableFormat) -> Labelling:
    tables = [name for name in files if name.lower().endswith(TABLE_SUFFIXES)]
    named = [name for name in tables if Path(name).stem.lower() in ("labels", "metadata")]
    if len(named) > 1:
        raise BadData(
            f"It holds several tables of labels: {listed(named)}.", "Bring one part alone."
        )
    if named:
        grid = open_grid(files[table := named[0]], table, asked)
        if Path(table).stem.lower() == "labels" or _has_labels(grid):
            is_there = partial(_candidates, _by_spelling(samples))
            if not (asked.header or is_header(grid.names)) and _names_a_file(grid, is_there):
                grid = open_grid(files[table], table, asked.model_copy(update={"header": "none"}))
            return from_table(samples, grid, listed_in(grid, table, is_there), table)
    labels = _from_folders(samples)
    if tables and not any(labels.values()):
        note = f"{listed(tables)} was not read. If it has the labels, call it labels.csv."
        return Labelling(labels, (note,))
    return Labelling(labels)


def _names_a_file(grid: Grid, is_there: Callable[[str], object]) -> bool:
    """Then what was taken for the header is a sample. Numbers may be pandas' names for columns."""
    return any(is_there(name) for name in grid.names if name and not name.isdigit())


def _has_labels(grid: Grid) -> bool:
    return any(plain_name(name) in LABEL_COLUMNS for name in grid.names)


def from_table(
    samples: Collection[str], grid: Grid, rows: Iterable[tuple[str, str | None]], filename: str
) -> Labelling:
    by_spelling = _by_spelling(samples)
    labels: Labels = {}
    absent = []
    for file, label in rows:
        candidates = _candidates(by_spelling, file)
        found = [file] if file in candidates else candidates
        if len(found) > 1:
            raise BadData(f"'{file}' in '{filename}' could be {listed(found)}.", "Give its folder.")
        if not found:
            absent.append(file)
        elif (labels.setdefault(found[0], label) or "").casefold() != (label or "").casefold():
            raise BadData(f"'{filename}' gives '{file}' two different labels.", "Keep one.")
    if absent and not labels:
        raise BadData(
            f"None of the files that '{filename}' names is there: {listed(absent)}.",
            "Bring the folder, or a zip, that holds both the table and its files. Their paths "
            "must be relative, and stay within that folder. If those are no file names, call "
            "the right column 'file', or set table.delimiter or table.encoding in the spec.",
        )
    notes = [f"{len(absent)} files in {filename} are missing: {listed(absent)}."] if absent else []
    if unlisted := [sample for sample in samples if sample not in labels]:
        notes.append(f"{len(unlisted)} files have no row in {filename}: {listed(unlisted)}.")
    about_table = (f"{filename}: {note}" for note in grid.notes)
    return Labelling(dict.fromkeys(unlisted) | labels, (*notes, *about_table), grid.reading)


def _by_spelling(samples: Collection[str]) -> Mapping[str, list[str]]:
    by_spelling = defaultdict(list)
    for sample in samples:
        for spelling in _spellings(sample):
            by_spelling[spelling].append(sample)
    return by_spelling


def _candidates(by_spelling: Mapping[str, list[str]], file: str) -> list[str]:
    return next(filter(None, map(by_spelling.get, _spellings(file))), [])


def _spellings(name: str) -> list[str]:
    """From the fullest to the barest, each once."""
    path = PurePosixPath(unicodedata.normalize("NFC", name).casefold())
    tails = ["/".join(path.parts[start:]) for start in range(len(path.parts))]
    return list(dict.fromkeys([*tails, path.stem] if path.suffix else tails))


def _from_folders(samples: Collection[str]) -> Labels:
    paths = {name: PurePosixPath(name).parts[:-1] for name in samples}
    while len({parts[:1] for parts in paths.values()}) == 1 and all(paths.values()):
        paths = {name: parts[1:] for name, parts in paths.items()}
    folders = sorted({parts[0] for parts in paths.values() if parts})
    if len(folders) > 1 and {folder.lower() for folder in folders} <= _SPLITS:
        raise BadData(
            f"Its folders ({listed(folders)}) are parts of a data set, and not classes.",
            "Bring one of them as the data, and another as the calibration data.",
        )
    return {name: parts[0] if parts else None for name, parts in paths.items()}
