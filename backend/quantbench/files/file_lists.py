"""Tables that name images or sound files, with or without their labels."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from quantbench.errors import BadData, QuantbenchError
from quantbench.files.archives import Files
from quantbench.files.kinds import checked_kind, holds_files
from quantbench.files.tables import TABLE_KINDS, Grid, open_grid
from quantbench.files.text_tables import SAMPLE_FILE, SOUND
from quantbench.inputs.labels import plain_name
from quantbench.inputs.tables import (
    FILE_COLUMNS,
    IF_MISREAD,
    KNOWN_COLUMNS,
    LABEL_COLUMNS,
    ROW_NUMBERS,
    TRANSCRIPT_COLUMNS,
)
from quantbench.schema.options.preprocessing import GUESS, TableFormat
from quantbench.text import listed

_ROWS_TO_TELL = 50


def files_listed_in(path: Path, asked: TableFormat = GUESS) -> Files:
    """Those that must travel with this file, if it is a table that names some."""
    with suppress(QuantbenchError):  # whoever inspects it says what is wrong with it
        if not holds_files(path, checked_kind(path, path.name, BadData, "", TABLE_KINDS)):
            grid = open_grid(path, path.name, asked)
            return (
                files_beside(path, files_and_labels(grid, path.name)) if lists_files(grid) else {}
            )
    return {}


def lists_files(grid: Grid) -> bool:
    """By a column with a usual name, or by any other if there is only a label beside it."""
    names, head = list(map(plain_name, grid.names)), _head(grid)
    is_short = sum(name not in ROW_NUMBERS for name in names) <= 2
    return any(
        SAMPLE_FILE.fullmatch(cells[0])
        if name in FILE_COLUMNS
        else is_short and name not in KNOWN_COLUMNS and all(map(SAMPLE_FILE.fullmatch, cells))
        for name, cells in zip(names, zip(*head, strict=True), strict=False)
    )


def listed_in(
    grid: Grid,
    filename: str,
    is_there: Callable[[str], object] = SAMPLE_FILE.fullmatch,
    label: int | None = None,
) -> list[tuple[str, str | None]]:
    """The files that a table names, with their labels. `is_there` tells a cell that names one."""
    names, head = list(map(plain_name, grid.names)), _head(grid)

    def naming_files(place: int) -> tuple[int, int, bool]:
        """A row's number may be a file's stem by chance, so whole names count first."""
        found = [cells[place] for cells in head if is_there(cells[place].replace("\\", "/"))]
        return sum("." in cell for cell in found), len(found), names[place] not in ROW_NUMBERS

    if label is None:
        label = next((names.index(x) for x in LABEL_COLUMNS if x in names), None)
    others = [place for place in range(len(names)) if place != label] or [0]
    named = [names.index(x) for x in FILE_COLUMNS if x in names]
    file = named[0] if named else max([x for x in others if names[x]] or others, key=naming_files)
    others = [place for place in others if place != file and names[place]]
    if len(others) > 1:
        others = [place for place in others if names[place] not in ROW_NUMBERS]
    if label is None and len(others) > 1:
        raise BadData(
            f"It is not clear which column of '{filename}' has the labels: {listed(grid.names)}.",
            f"Call two of them 'file' and 'label'. {IF_MISREAD}",
        )
    label = others[0] if label is None and others else label
    return [
        (cells[file].replace("\\", "/"), None if label is None else cells[label] or None)
        for _, cells in grid.rows()
    ]


def transcript_column(grid: Grid) -> int | None:
    """Of a table that names sound files. With no header, as in LJ Speech, it is the last."""
    names, head = list(map(plain_name, grid.names)), _head(grid)
    if any(name in LABEL_COLUMNS for name in names):
        return None
    has_sentences = sum(len(cells[-1].split()) > 2 for cells in head) > len(head) / 2
    named = (names.index(each) for each in TRANSCRIPT_COLUMNS if each in names)
    is_last = has_sentences or (len(names) > 2 and grid.reading.header == "none")
    return next(named, len(names) - 1 if is_last else None)


def files_and_labels(grid: Grid, filename: str) -> list[tuple[str, str | None]]:
    """Of a table that came by itself."""
    return listed_in(grid, filename, label=transcript_column(grid) if lists_sound(grid) else None)


def lists_sound(grid: Grid) -> bool:
    return any(SOUND.fullmatch(cell) for cells in _head(grid)[:1] for cell in cells)


def _head(grid: Grid) -> list[list[str]]:
    return [cells for _, cells in islice(grid.rows(), _ROWS_TO_TELL)]


def files_beside(table: Path, rows: Iterable[tuple[str, str | None]]) -> Files:
    folders = table.parent, table.parent / "clips"  # the second is Common Voice's
    beside = {
        name: next((x / name for x in folders if (x / name).is_file()), table.parent / name)
        for name, _ in rows
        if not Path(name).is_absolute() and ".." not in Path(name).parts and name != table.name
    }
    return {name: path for name, path in sorted(beside.items()) if path.is_file()}
