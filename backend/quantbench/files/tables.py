"""Any table as named columns and rows of text."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from quantbench.errors import BadData, TooLarge
from quantbench.extras import needing
from quantbench.files.archives import ZIP_ERRORS
from quantbench.files.kinds import checked_kind
from quantbench.files.text_tables import SAMPLE_FILE, Row, TextTable, is_header
from quantbench.inputs.labels import plain_name
from quantbench.inputs.tables import IF_MISREAD
from quantbench.portable.inputs.numbers import number_in
from quantbench.schema.assets import Decimal, TableReading
from quantbench.schema.options.preprocessing import GUESS, NAMED_DELIMITERS, TableFormat
from quantbench.text import encoding_named, listed, well_formed

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".xlsx")
TABLE_KINDS = ("json", "parquet", "xlsx")  # besides plain text
MAX_COLUMNS = 20_000
_ROWS_TO_TELL = 50
_ROWS_TO_TELL_NAMES = 10  # fewer whole numbers may well all differ by chance

Filled = tuple[int, list[str]]  # a row's line, and its cells
Records = Callable[[], Iterator[tuple[int, dict[str, object]]]]


@dataclass(frozen=True)
class Grid:
    names: list[str]
    rows: Callable[[], Iterator[tuple[int, list[str]]]]  # each with its line, and none empty
    usual_decimal: Decimal | None = "point"  # None: the form of the file does not suggest one
    notes: tuple[str, ...] = ()
    reading: TableReading = field(default_factory=TableReading)


class _Header(NamedTuple):
    line: int  # where the table starts
    names: list[str] | None  # None if that line is a sample
    notes: tuple[str, ...] = ()


def open_grid(path: Path, filename: str, asked: TableFormat = GUESS) -> Grid:
    kind = checked_kind(path, filename, BadData, "Bring a table.", TABLE_KINDS)
    if kind == "parquet":
        return from_records(lambda: _parquet_records(path, filename), filename)
    if kind == "xlsx":
        sheet = _only_sheet(path, filename)
        return _below_the_header(lambda: _sheet_rows(path, sheet), filename, asked)
    text = TextTable(path, filename, asked)
    if text.is_json:
        grid, delimiter = from_records(text.records, filename), None
    else:
        grid = _below_the_header(text.rows, filename, asked)
        names = {character: name for name, character in NAMED_DELIMITERS.items()}
        delimiter = names.get(text.delimiter, text.delimiter)
    notes = grid.notes
    if not (asked.encoding or text.encoding.startswith("utf")):
        notes += (f"The text was read as {text.encoding}. If it is not, set table.encoding.",)
    return replace(
        grid,
        usual_decimal=None if text.delimiter == ";" else grid.usual_decimal,
        notes=notes,
        reading=TableReading(
            delimiter=delimiter, encoding=encoding_named(text.encoding), header=grid.reading.header
        ),
    )


def _as_text(cell: object) -> str:
    if isinstance(cell, float):
        text = str(int(cell)) if cell.is_integer() else repr(cell)
        return f"{text}0" if text[-4:-3] == "." else text  # or it might be grouped thousands
    return "" if cell is None else well_formed(str(cell).strip())


def _filled(rows: Iterator[Row]) -> Iterator[tuple[int, list[str]]]:
    """Without empty rows, and without empty cells at the ends of the others."""
    for line, row in rows:
        cells = list(map(_as_text, row))
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield line, cells


def _below_the_header(read: Callable[[], Iterator[Row]], filename: str, asked: TableFormat) -> Grid:
    first = asked.header if isinstance(asked.header, int) else 1
    head = list(islice((row for row in _filled(read()) if row[0] >= first), _ROWS_TO_TELL))
    if isinstance(asked.header, int) and (not head or head[0][0] != first):
        raise BadData(
            f"'{filename}' has no header at line {first}: no row with text starts there.",
            "Set table.header to the header's line, counted from 1, or to none.",
        )
    if not head:
        raise BadData(f"'{filename}' has no rows.", "Is it the right file?")
    if asked.header:
        found = _Header(head[0][0], None if asked.header == "none" else head[0][1])
    else:
        found = _guessed_header(head)
    below = [cells for line, cells in head if line >= found.line + bool(found.names)]
    notes, names = found.notes, found.names
    if names is None:
        width = max(map(len, below)) if asked.header else len(below[0])
        header = [f"column {n + 1}" for n in range(width)]
    else:
        written = next(len(cells) for line, cells in read() if line == found.line)
        header = names + [""] * (min(written, max(map(len, below), default=0)) - len(names))
        if _lacks_first_name(header, below):
            header = ["", *header]
            notes += (
                "Its header is one cell short, so each row's first cell was taken for the row's "
                "name, as R writes it. If it is not, name that column, or set table.header.",
            )
    _checked_names(header, filename)

    def rows() -> Iterator[Filled]:
        for line, cells in _filled(read()):
            if line < found.line or cells == names:  # joined files repeat their header
                continue
            if len(cells) > len(header):
                raise BadData(
                    f"Line {line} of '{filename}' has {len(cells)} cells, but there are "
                    f"{len(header)} columns: {listed(header)}.",
                    "Put quotes around a cell that holds the separator, and give every column a "
                    f"name. {IF_MISREAD}",
                )
            yield line, cells + [""] * (len(header) - len(cells))

    return Grid(
        header, rows, notes=notes, reading=TableReading(header=found.line if names else "none")
    )


def _guessed_header(head: Sequence[Filled]) -> _Header:
    """With a note wherever a wrong guess would cost a sample."""
    line, names = _header_in(head)
    notes = []
    if names is None:
        notes.append("It has no header, so its columns were numbered. If it has, set table.header.")
    elif _counts_columns(names) and not _is_surely_header(names):
        notes.append(
            f"Line {line} ({listed(names, 3)}) was taken for a header that numbers the columns, as "
            "pandas writes it. If it is a sample, set table.header to none."
        )
    if line > head[0][0]:
        notes.append(
            f"What is above line {line} was taken for a title. If it is not, set table.header."
        )
    return _Header(line, names, tuple(notes))


def _header_in(head: Sequence[Filled]) -> tuple[int, list[str] | None]:
    """The table's first line, below any title, and its header if it has one."""
    widths = Counter(len(cells) for _, cells in head[::-1])
    width = widths.most_common(1)[0][0]
    wide = [(line, cells) for line, cells in head if len(cells) >= width]
    first = wide[0][1]
    for line, cells in wide[:10]:
        if any(map(SAMPLE_FILE.fullmatch, cells)):
            break
        if _counts_columns(cells) and (cells is first or _is_surely_header(cells)):
            return line, cells
        if is_header(cells) and _names_better(cells, first):
            return line, cells
        if any(map(_is_number, cells)) and len(list(filter(None, cells))) >= width - 1 > 0:
            break
    if not (any(map(_is_value, first)) or (width == 1 and " " in first[0])):
        return wide[0]
    for line, cells in head[: head.index(wide[0])][-1:]:  # the row above may lack one name
        are_names = len(cells) == width - 1 > 1 and not any(map(_is_value, cells))
        if are_names and (
            _is_surely_header(cells) or _lacks_first_name(cells, [row for _, row in wide])
        ):
            return line, cells
    return wide[0][0], None


def _lacks_first_name(names: list[str], rows: Sequence[list[str]]) -> bool:
    """R starts each row with its name or number, and the header with nothing for those."""
    widths = Counter(map(len, rows))
    if not rows or not max(widths) == widths.most_common(1)[0][0] == len(names) + 1:
        return False
    starts = [cells[0] for cells in rows]
    if starts == [str(number + 1) for number in range(len(rows))]:
        return True
    are_numbers = len(rows) >= _ROWS_TO_TELL_NAMES and all(map(str.isdigit, starts))
    are_words = len(rows) > 1 and not any(map(_is_value, starts))
    is_numeric = all(_is_number(cells[1]) for cells in rows if len(cells) > 1)
    return len(set(starts)) == len(rows) and (are_numbers or (are_words and is_numeric))


def _is_surely_header(cells: list[str]) -> bool:
    return not cells[0] or is_header(cell for cell in cells if len(cell) > 1)


def _is_value(cell: str) -> bool:
    return _is_number(cell) or bool(SAMPLE_FILE.fullmatch(cell))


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
        raise BadData(
            f"'{filename}' has {uses} columns named '{name:.60}'.",
            "Rename all but one, or set table.header in the spec if that row is not the header.",
        )
    return names


def from_records(read: Records, filename: str) -> Grid:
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
    for written, value in record.items():
        key = well_formed(written)
        if isinstance(value, list):
            items = {f"{key}[{index}]": each for index, each in enumerate(value)}
            flat |= _flattened(items) if value and isinstance(value[0], dict) else items
        elif isinstance(value, dict):
            flat |= _flattened({f"{key}.{inner}": each for inner, each in value.items()})
        elif isinstance(value, bytes):
            with suppress(UnicodeError):  # such as an image, which is no column to read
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
