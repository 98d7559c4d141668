"""Any table as named columns and rows of text."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from quantbench.errors import BadData, TooLarge
from quantbench.extras import needing
from quantbench.files.archives import ZIP_ERRORS
from quantbench.files.kinds import checked_kind
from quantbench.files.text_tables import Row, TextTable, is_header
from quantbench.inputs.labels import plain_name
from quantbench.inputs.numbers import number_in
from quantbench.schema.assets import Decimal
from quantbench.text import listed

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".xlsx")
TABLE_KINDS = ("json", "parquet", "xlsx")  # besides plain text
MAX_COLUMNS = 20_000
_ROWS_TO_TELL = 50

Records = Callable[[], Iterator[tuple[int, dict[str, object]]]]


@dataclass(frozen=True)
class Grid:
    names: list[str]
    rows: Callable[[], Iterator[tuple[int, list[str]]]]  # each with its line, and none empty
    usual_decimal: Decimal | None = "point"  # None: the form of the file does not suggest one
    notes: tuple[str, ...] = ()


def open_grid(path: Path, filename: str) -> Grid:
    kind = checked_kind(path, filename, BadData, "Bring a table.", TABLE_KINDS)
    if kind == "parquet":
        return _from_records(lambda: _parquet_records(path, filename), filename)
    if kind == "xlsx":
        sheet = _only_sheet(path, filename)
        return _below_the_header(lambda: _sheet_rows(path, sheet), filename)
    text = TextTable(path, filename)
    grid = (
        _from_records(text.records, filename)
        if text.is_json
        else _below_the_header(text.rows, filename)
    )
    notes = () if text.encoding.startswith("utf") else (f"The text was read as {text.encoding}.",)
    decimal = None if text.delimiter == ";" else grid.usual_decimal
    return replace(grid, usual_decimal=decimal, notes=(*grid.notes, *notes))


def _as_text(cell: object) -> str:
    if isinstance(cell, float):
        text = str(int(cell)) if cell.is_integer() else repr(cell)
        return f"{text}0" if text[-4:-3] == "." else text  # or it might be grouped thousands
    return "" if cell is None else str(cell).strip()


def _filled(rows: Iterator[Row]) -> Iterator[tuple[int, list[str]]]:
    """Without empty rows, and without empty cells at the ends of the others."""
    for line, row in rows:
        cells = list(map(_as_text, row))
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield line, cells


def _below_the_header(read: Callable[[], Iterator[Row]], filename: str) -> Grid:
    head = list(islice(_filled(read()), _ROWS_TO_TELL))
    if not head:
        raise BadData(f"'{filename}' has no rows.", "Is it the right file?")
    start, names = _header_in(head)
    header = _checked_names(
        names or [f"column {n + 1}" for n in range(len(dict(head)[start]))], filename
    )

    def rows() -> Iterator[tuple[int, list[str]]]:
        for line, cells in _filled(read()):
            if line < start or cells == names:  # joined files repeat their header
                continue
            if len(cells) > len(header):
                raise BadData(
                    f"Line {line} of '{filename}' has {len(cells)} cells, but there are "
                    f"{len(header)} columns: {listed(header)}.",
                    "Put quotes around a cell that holds the separator.",
                )
            yield line, cells + [""] * (len(header) - len(cells))

    return Grid(
        header, rows, notes=() if names else ("It has no header, so its columns were numbered.",)
    )


def _header_in(head: Sequence[tuple[int, list[str]]]) -> tuple[int, list[str] | None]:
    """The table's first line, below any title, and its header if it has one."""
    widths = Counter(len(cells) for _, cells in head[::-1])
    width = widths.most_common(1)[0][0]
    wide = [(line, cells) for line, cells in head if len(cells) >= width]
    for line, cells in wide[:10]:
        if _counts_columns(cells) or (is_header(cells) and _names_better(cells, wide[0][1])):
            return line, cells
        if any(map(_is_number, cells)) and len(list(filter(None, cells))) >= width - 1 > 0:
            break
    line, cells = wide[0]
    is_data = any(map(_is_number, cells)) or (width == 1 and " " in cells[0])
    return line, None if is_data else cells


def _counts_columns(cells: list[str]) -> bool:
    """pandas names columns 0, 1, 2, perhaps after its index and before the labels."""
    numbers = [cell for cell in cells if cell and not is_header([cell])]
    is_long = len(numbers) > 2 or (len(numbers) > 1 and (not cells[0] or len(cells[-1]) > 1))
    return is_long and numbers == [str(number) for number in range(len(numbers))]


def _names_better(cells: list[str], first: list[str]) -> bool:
    """Whether a row with a known name is the header, and not a sample whose label is 'Y'."""
    known = [cell for cell in cells if is_header([cell]) and (len(cell) > 1 or cells is first)]
    if any(map(_is_number, cells)):
        return cells is first and any(len(cell) > 1 for cell in known)
    return (
        cells is first
        or len(known) > 1
        or any(x.lower().startswith(("label", "target")) for x in known)
    )


def _is_number(cell: str) -> bool:
    return any(map(str.isdigit, cell)) and any(
        number_in(cell, x) is not None for x in ("point", "comma")
    )


def _checked_names(names: list[str], filename: str) -> list[str]:
    if len(names) > MAX_COLUMNS:
        raise TooLarge(f"'{filename}' has over {MAX_COLUMNS:,} columns.", "Bring it as an .npz.")
    name, uses = Counter(filter(None, map(plain_name, [*names, "?"]))).most_common(1)[0]
    if uses > 1:
        raise BadData(f"'{filename}' has {uses} columns named '{name:.60}'.", "Rename all but one.")
    return names


def _from_records(read: Records, filename: str) -> Grid:
    """A list or an object in a record becomes as many columns."""
    names: dict[str, str] = {}
    for _, record in read():
        keys = list(_flattened(record))
        if not names:
            _checked_names(keys, filename)
        for key in keys:
            names.setdefault(plain_name(key), key)
        if len(names) > MAX_COLUMNS:
            break

    def rows() -> Iterator[tuple[int, list[str]]]:
        for line, record in read():
            by_name = {plain_name(key): value for key, value in _flattened(record).items()}
            if any(cells := [_as_text(by_name.get(name)) for name in names]):
                yield line, cells

    return Grid(_checked_names(list(names.values()), filename), rows)


def _flattened(record: dict[str, object]) -> dict[str, object]:
    flat: dict[str, object] = {}
    for key, value in record.items():
        if isinstance(value, list):
            flat |= {f"{key}[{index}]": each for index, each in enumerate(value)}
        elif isinstance(value, dict):
            flat |= _flattened({f"{key}.{inner}": each for inner, each in value.items()})
        elif isinstance(value, bytes):
            with suppress(UnicodeError):  # such as a picture, which is no column to read
                flat[key] = value.decode()
        else:
            flat[key] = value
    return flat


def _parquet_records(path: Path, filename: str) -> Iterator[tuple[int, dict[str, object]]]:
    with needing("tables", "Parquet"):
        import pyarrow
        from pyarrow import parquet
    try:
        with parquet.ParquetFile(path) as file:
            names = [name for name in file.schema_arrow.names if not name.startswith("__index")]
            batches = file.iter_batches(256, columns=names, use_threads=False)
            yield from enumerate((row for each in batches for row in each.to_pylist()), start=1)
    except (pyarrow.ArrowException, OSError) as error:
        raise BadData(f"'{filename}' is damaged: {error}", "Save or copy it again.") from error


def _only_sheet(path: Path, filename: str) -> str:
    try:
        with _workbook(path) as book:
            visible = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
        heads = {x: list(islice(_filled(_sheet_rows(path, x)), _ROWS_TO_TELL)) for x in visible}
    except (*ZIP_ERRORS, ValueError, KeyError, SyntaxError) as error:
        raise BadData(f"'{filename}' is damaged: {error}.", "Save it again.") from error
    filled = [name for name in visible if heads[name]] or visible
    sheets = [x for x in filled if any(is_header(cells) for _, cells in heads[x])] or filled
    if len(sheets) != 1:
        raise BadData(
            f"It is not clear which sheet of '{filename}' holds the samples: {listed(sheets)}.",
            "Hide or delete the others.",
        )
    return str(sheets[0])


def _sheet_rows(path: Path, name: str) -> Iterator[Row]:
    with _workbook(path) as book:
        book[name].reset_dimensions()  # which some writers get wrong
        for line, cells in enumerate(book[name].iter_rows(values_only=True), start=1):
            yield line, list(cells)


@contextmanager
def _workbook(path: Path) -> Iterator[Any]:
    with needing("tables", "An Excel workbook"):
        import openpyxl
    with path.open("rb") as file:  # by its path, it would insist on the suffix
        yield openpyxl.load_workbook(file, read_only=True, data_only=True)
