"""Find the labels of samples that are files: in a table beside them, or in their folders' names."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath

from quantbench.errors import BadData
from quantbench.files.archives import Files
from quantbench.files.picture_lists import listed_in
from quantbench.files.tables import TABLE_SUFFIXES, Grid, open_grid
from quantbench.inputs.labels import plain_name
from quantbench.inputs.tables import LABEL_COLUMNS
from quantbench.text import listed

_SPLITS = {"train", "training", "val", "valid", "validation", "test", "calibration", "evaluation"}

Labels = dict[str, str | None]  # by file


def labels_for(samples: Collection[str], files: Files) -> tuple[Labels, list[str]]:
    """Give each sample's label, and notes."""
    tables = [name for name in files if name.lower().endswith(TABLE_SUFFIXES)]
    named = [name for name in tables if Path(name).stem.lower() in ("labels", "metadata")]
    if len(named) > 1:
        raise BadData(
            f"It holds several tables of labels: {listed(named)}.", "Bring one part alone."
        )
    if named:
        grid = open_grid(files[table := named[0]], table)
        if Path(table).stem.lower() == "labels" or _has_labels(grid):
            return from_table(samples, listed_in(grid, table), table)
    labels = _from_folders(samples)
    if tables and not any(labels.values()):
        return labels, [f"{listed(tables)} was not read. If it has the labels, call it labels.csv."]
    return labels, []


def _has_labels(grid: Grid) -> bool:
    return any(plain_name(name) in LABEL_COLUMNS for name in grid.names)


def from_table(
    samples: Collection[str], rows: Iterable[tuple[str, str | None]], filename: str
) -> tuple[Labels, list[str]]:
    by_spelling = defaultdict(list)
    for sample in samples:
        for spelling in _spellings(sample):
            by_spelling[spelling].append(sample)
    labels: Labels = {}
    absent = []
    for file, label in rows:
        candidates = next(filter(None, map(by_spelling.get, _spellings(file))), [])
        found = [file] if file in candidates else candidates
        if len(found) > 1:
            raise BadData(f"'{file}' in '{filename}' could be {listed(found)}.", "Give its folder.")
        if not found:
            absent.append(file)
        elif labels.setdefault(found[0], label) != label:
            raise BadData(f"'{filename}' gives '{file}' two different labels.", "Keep one.")
    if absent and not labels:
        raise BadData(
            f"None of the files that '{filename}' names is there: {listed(absent)}.",
            "Bring the folder, or a zip, that holds both the table and its files. Their paths "
            "must be relative, and stay within that folder.",
        )
    notes = [f"{len(absent)} files in {filename} are missing: {listed(absent)}."] if absent else []
    if unlisted := [sample for sample in samples if sample not in labels]:
        notes.append(f"{len(unlisted)} files have no row in {filename}: {listed(unlisted)}.")
    return dict.fromkeys(unlisted) | labels, notes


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
