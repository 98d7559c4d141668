"""Find the labels of samples that are files: in a table beside them, or in their folders' names."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path, PurePosixPath

from quantbench.errors import BadData
from quantbench.files.archives import Files
from quantbench.files.file_lists import listed_in, transcript_column
from quantbench.files.tables import TABLE_SUFFIXES, Grid, open_grid
from quantbench.files.text_tables import is_header
from quantbench.inputs.labels import plain_name
from quantbench.inputs.tables import LABEL_COLUMNS
from quantbench.schema.assets import TableReading
from quantbench.schema.options.preprocessing import TableFormat
from quantbench.text import listed, plural

_SPLITS = {"train", "training", "val", "valid", "validation", "test", "calibration", "evaluation"}

_MAY_HOLD_LABELS = re.compile(r"(?!.*(readme|licen[cs]e)).*\.(txt|xml|json)", re.IGNORECASE)

Labels = dict[str, str | None]  # by file


@dataclass(frozen=True)
class Labelling:
    labels: Labels
    notes: tuple[str, ...] = ()
    reading: TableReading = field(default_factory=TableReading)  # of the table that gave them
    are_transcripts: bool = False


def labels_for(
    samples: Collection[str], files: Files, asked: TableFormat, *, of_sound: bool = False
) -> Labelling:
    tables = [name for name in files if name.lower().endswith(TABLE_SUFFIXES)]
    named = [name for name in tables if Path(name).stem.lower() in ("labels", "metadata")]
    named = named or (tables if of_sound and len(tables) == 1 else [])
    if len(named) > 1:
        raise BadData(
            f"It holds several tables of labels: {listed(named)}.", "Bring one part alone."
        )
    if named:
        table, is_there = named[0], file_finder(samples)
        if (
            of_sound
            and not asked.header
            and _starts_with_a_sample(files[table], table, asked, is_there)
        ):
            asked = asked.model_copy(update={"header": "none"})
        grid = open_grid(files[table], table, asked)
        is_read = of_sound and (len(grid.names) == 2 or transcript_column(grid) is not None)
        if is_read or Path(table).stem.lower() == "labels" or _has_labels(grid):
            if not (asked.header or is_header(grid.names)) and _names_a_file(grid, is_there):
                grid = open_grid(files[table], table, asked.model_copy(update={"header": "none"}))
            rows = listed_in(grid, table, is_there, transcript_column(grid) if of_sound else None)
            return from_table(samples, grid, rows, table, of_sound=of_sound)
    labels = _from_folders(samples)
    notes = []
    if tables and not any(labels.values()):
        notes.append(f"{listed(tables)} was not read. If it has the labels, call it labels.csv.")
    if len(others := list(filter(_MAY_HOLD_LABELS.fullmatch, files))) > 1 or ".trans." in str(
        others
    ):
        notes.append(
            f"{listed(others, 3)} were not read as labels. Those are read from a labels.csv or "
            "metadata.csv, COCO's JSON, YOLO's numbers, or masks."
        )
    return Labelling(labels, tuple(notes))


def _starts_with_a_sample(
    path: Path, filename: str, asked: TableFormat, is_there: Callable[[str], object]
) -> bool:
    """A transcript that is given twice, as in LJ Speech, could not even be tried as a header."""
    grid = open_grid(path, filename, asked.model_copy(update={"header": "none"}))
    return any(is_there(cells[0]) for _, cells in islice(grid.rows(), 1) if cells[0])


def _names_a_file(grid: Grid, is_there: Callable[[str], object]) -> bool:
    """Then what was taken for the header is a sample. Numbers may be pandas' names for columns."""
    return any(is_there(name) for name in grid.names if name and not name.isdigit())


def _has_labels(grid: Grid) -> bool:
    return any(plain_name(name) in LABEL_COLUMNS for name in grid.names)


def from_table(
    samples: Collection[str],
    grid: Grid,
    rows: Iterable[tuple[str, str | None]],
    filename: str,
    *,
    of_sound: bool = False,
) -> Labelling:
    find = file_finder(samples)
    labels: Labels = {}
    absent = []
    for file, label in rows:
        found = find(file)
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
    notes = []
    if absent:
        count, verb = plural(len(absent), "file"), "is" if len(absent) == 1 else "are"
        notes.append(f"{count} in {filename} {verb} missing: {listed(absent)}.")
    if unlisted := [sample for sample in samples if sample not in labels]:
        files = "1 file has" if len(unlisted) == 1 else f"{len(unlisted):,} files have"
        notes.append(f"{files} no row in {filename}: {listed(unlisted)}.")
    about_table = (f"{filename}: {note}" for note in grid.notes)
    are_transcripts = of_sound and transcript_column(grid) is not None
    labels = dict.fromkeys(unlisted) | labels
    return Labelling(labels, (*notes, *about_table), grid.reading, are_transcripts)


def file_finder(samples: Collection[str]) -> Callable[[str], list[str]]:
    """Gives the samples that a name may mean, whatever its letter case, folders or suffix."""
    by_spelling = defaultdict(list)
    for sample in samples:
        for spelling in _spellings(sample):
            by_spelling[spelling].append(sample)

    def find(file: str) -> list[str]:
        candidates = next(filter(None, map(by_spelling.get, _spellings(file))), list[str]())
        return [file] if file in candidates else candidates

    return find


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
