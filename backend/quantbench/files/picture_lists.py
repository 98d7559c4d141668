"""Tables that name pictures, with or without their labels."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from quantbench.errors import BadData, QuantbenchError
from quantbench.files.archives import Files
from quantbench.files.kinds import checked_kind, holds_files
from quantbench.files.tables import TABLE_KINDS, Grid, open_grid
from quantbench.inputs.labels import plain_name
from quantbench.inputs.tables import FILE_COLUMNS, LABEL_COLUMNS
from quantbench.text import listed

PICTURE = re.compile(r".*\.(jpe?g|jfif|png|bmp|gif|tiff?|webp|p[pgb]m|avif|hei[cf])", re.IGNORECASE)


def pictures_listed_in(path: Path) -> Files:
    """Those that must travel with this file, if it is a table that names some."""
    with suppress(QuantbenchError):  # whoever inspects it says what is wrong with it
        kind = checked_kind(path, path.name, BadData, "", TABLE_KINDS)
        if not holds_files(path, kind) and lists_pictures(grid := open_grid(path, path.name)):
            return files_beside(path, listed_in(grid, path.name))
    return {}


def lists_pictures(grid: Grid) -> bool:
    _, first = next(grid.rows(), (0, []))
    pairs = zip(map(plain_name, grid.names), first, strict=False)
    return any(name in FILE_COLUMNS and PICTURE.fullmatch(cell) for name, cell in pairs)


def listed_in(grid: Grid, filename: str) -> list[tuple[str, str | None]]:
    """The files that a table names, with their labels."""
    names = list(map(plain_name, grid.names))
    label = next((names.index(x) for x in LABEL_COLUMNS if x in names), None)
    others = [place for place, name in enumerate(names) if name and place != label] or [0]
    file = next((names.index(x) for x in FILE_COLUMNS if x in names), others[0])
    others = [place for place in others if place != file]
    if label is None and len(others) > 1:
        raise BadData(
            f"It is not clear which column of '{filename}' has the labels: {listed(grid.names)}.",
            "Call two of them 'file' and 'label'.",
        )
    label = others[0] if label is None and others else label
    return [
        (cells[file].replace("\\", "/"), None if label is None else cells[label] or None)
        for _, cells in grid.rows()
    ]


def files_beside(table: Path, rows: Iterable[tuple[str, str | None]]) -> Files:
    beside = {
        name: table.parent / name
        for name, _ in rows
        if not Path(name).is_absolute() and ".." not in Path(name).parts and name != table.name
    }
    return {name: path for name, path in sorted(beside.items()) if path.is_file()}
