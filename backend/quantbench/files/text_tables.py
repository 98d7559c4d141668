"""Rows from CSV, TSV and JSON Lines."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from quantbench.errors import BadData, TooLarge
from quantbench.inputs.labels import plain_name
from quantbench.inputs.tables import KNOWN_COLUMNS
from quantbench.portable.inputs.numbers import number_in
from quantbench.schema.options.preprocessing import GUESS, NAMED_DELIMITERS, TableFormat
from quantbench.text import MARKDOWN_FENCE, encoding_of

MAX_LINE_CHARACTERS = 2**22
MAX_JSON_BYTES = 2**28  # for one array, which has to be read whole
_DELIMITERS = "\t;,|"  # the likelier to be meant where both fit comes first
_LINES_TO_TELL = 200
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_SPACED_CELL = re.compile(r'"[^"]*"(?!\S)|\S+')
_STATED_DELIMITER = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_JSON_OPENING = re.compile(r'(?:\s*(?://|#).*\n)*\s*(?:(\[)\s*\{|\{\s*")')  # below any comments
_JSON_LINE = re.compile(r'\s*\{\s*".*\}\s*')
_SET_ENCODING = "table.encoding in the spec, such as utf-8, utf-16 or cp1252"

PICTURE = re.compile(r".*\.(jpe?g|jfif|png|bmp|gif|tiff?|webp|p[pgb]m|avif|hei[cf])", re.IGNORECASE)
SOUND = re.compile(r".*\.(wav|flac|mp3|og[ga]|opus|aiff?|m4a|aac|wma)", re.IGNORECASE)
SAMPLE_FILE = re.compile(f"{PICTURE.pattern}|{SOUND.pattern}", re.IGNORECASE)

Row = tuple[int, list[object]]  # the line that it starts at, and its cells

csv.field_size_limit(MAX_LINE_CHARACTERS)


class TextTable:
    def __init__(self, path: Path, filename: str, asked: TableFormat = GUESS) -> None:
        self._path, self._filename = path, filename
        with path.open("rb") as raw:
            lines = iter(lambda: raw.readline(MAX_LINE_CHARACTERS), b"")
            self.encoding = asked.encoding or encoding_of(lines)
        start = self._start()
        _check_is_text(start.replace(asked.delimiter or " ", " "), filename)
        opening = _JSON_OPENING.match(start)
        self._is_array = bool(opening and opening[1])
        head = [line for line in islice(self.unfenced_lines(), _LINES_TO_TELL) if line.strip()]
        objects = 0 if asked.delimiter else sum(1 for _ in filter(_JSON_LINE.fullmatch, head))
        self.is_json = bool(opening) or objects > max(len(head) / 2, 1)
        if self.is_json:
            self.delimiter = ""
        elif asked.delimiter:
            self.delimiter = NAMED_DELIMITERS.get(asked.delimiter, asked.delimiter)
        else:
            self.delimiter = _delimiter(head)

    def records(self) -> Iterator[tuple[int, dict[str, object]]]:
        if self._is_array:
            return self._array()
        lines = ((number, x) for number, x in enumerate(self.unfenced_lines(), 1) if x.strip())
        return ((number, self._record(self._json(x, number), number)) for number, x in lines)

    def rows(self) -> Iterator[Row]:
        for line, cells in self._cells():
            # Only a whole row can be a fence: within a quoted cell, backticks are text.
            if len(cells) == 1 and MARKDOWN_FENCE.fullmatch(cells[0]):
                continue
            if line == 1 and _STATED_DELIMITER.fullmatch(self.delimiter.join(cells)):
                continue
            is_savetxt_header = self.delimiter == " " and cells[:1] == ["#"]
            yield line, [*cells[is_savetxt_header:]]

    def _cells(self) -> Iterator[tuple[int, list[str]]]:
        if self._is_line_by_line():
            for number, line in enumerate(self._lines(), start=1):
                cells = line.rstrip("\n").split(self.delimiter or "\n")
                yield number, [_unquoted(cell) for cell in cells]
            return
        delimiter, start = self.delimiter or "\0", 1
        reader = csv.reader(self._lines(), delimiter=delimiter, strict=True, skipinitialspace=True)
        try:
            for cells in reader:
                yield start, cells
                start = reader.line_num + 1
        except csv.Error as error:
            raise BadData(
                f"Line {start} of '{self._filename}' has a quotation mark that is not closed.",
                'Put the whole cell in quotes, and write each " within it as "". If '
                f"{self.delimiter!r} does not separate its cells, set table.delimiter in the spec.",
            ) from error

    def _is_line_by_line(self) -> bool:
        """Text between tabs or bars is often written with no quoting, so a quote is just text."""
        if (delimiter := self.delimiter or "\t") not in "\t|":
            return False
        try:
            cells = csv.reader(self._lines(), delimiter=delimiter, strict=True)
            # A stray quote can swallow whole rows, which then show by their delimiters.
            return any("\n" in cell and delimiter in cell for row in cells for cell in row)
        except csv.Error:
            return True

    def _lines(self) -> Iterator[str]:
        with self._path.open(encoding=self.encoding) as file:
            try:
                while line := file.readline(MAX_LINE_CHARACTERS):
                    if len(line) == MAX_LINE_CHARACTERS and not self._is_array:
                        raise TooLarge(
                            f"'{self._filename}' has a line of over {len(line):,} characters.",
                            "Is it the right file?",
                        )
                    yield line.removeprefix("\ufeff").rstrip("\x1a")
            except UnicodeError as error:
                raise self._wrong_encoding() from error

    def unfenced_lines(self) -> Iterator[str]:
        return (MARKDOWN_FENCE.sub("", line) for line in self._lines())

    def _start(self) -> str:
        try:
            with self._path.open(encoding=self.encoding, errors="replace") as file:
                return MARKDOWN_FENCE.sub("", file.read(2**12).removeprefix("\ufeff"))
        except UnicodeError as error:
            raise self._wrong_encoding() from error

    def _wrong_encoding(self) -> BadData:
        return BadData(
            f"'{self._filename}' is not {self.encoding} text, or mixes text encodings.",
            f"Save it again as UTF-8, or give the right one as {_SET_ENCODING}.",
        )

    def _array(self) -> Iterator[tuple[int, dict[str, object]]]:
        if self._path.stat().st_size > MAX_JSON_BYTES:
            raise TooLarge(f"'{self._filename}' is over 256 MiB.", "Save it as JSON Lines.")
        items = self._json("".join(self.unfenced_lines()), 1)
        for number, item in enumerate(items if isinstance(items, list) else [], start=1):
            yield number, self._record(item, number)

    def _json(self, text: str, number: int) -> object:
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            line = number + (getattr(error, "lineno", 1) - 1) * (text.count("\n") > 1)
            raise BadData(
                f"Line {line} of '{self._filename}' is not JSON: {getattr(error, 'msg', error)}.",
                "Write one whole object on each line, and no comments.",
            ) from error

    def _record(self, item: object, number: int) -> dict[str, object]:
        if not isinstance(item, dict):
            raise BadData(
                f"Line {number} of '{self._filename}' is no JSON object.",
                'Write each sample as {"text": …, "label": …}.',
            )
        return item


def _check_is_text(start: str, filename: str) -> None:
    controls = list(re.finditer(r"[\0-\x08]", start))
    if not controls:
        return
    if len(controls) > start.count("\n") or "\N{REPLACEMENT CHARACTER}" in start:
        raise BadData(
            f"'{filename}' is not an .npz, a table, or any other kind of samples.",
            f"Is it the right file? If it is a table, set {_SET_ENCODING}.",
        )
    line = start.count("\n", 0, controls[0].start()) + 1
    raise BadData(
        f"Line {line} of '{filename}' holds the control character {controls[0][0]!r}.",
        "Remove it or, if it separates the cells, set it as table.delimiter in the spec.",
    )


def _delimiter(head: list[str]) -> str:
    """The one that finds a known header, or else cuts the most lines alike. "" for one column."""
    if head and (stated := _STATED_DELIMITER.fullmatch(head[0])):
        return stated[1]

    def fit(delimiter: str) -> tuple[bool, float]:
        rows = _cut(head, delimiter)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        has_header = any(len(row) > 1 and is_header(row) for row in rows[:20])
        return has_header, round(max(widths.values(), default=0) / max(len(rows), 1), 1)

    best = max(_DELIMITERS, key=fit)
    has_header, share = fit(best)
    if not has_header and share < 0.5 and _is_cut_by_spaces(head):
        return " "
    alone = [is_header([line.strip().strip('"')]) for line in head[:20]]
    is_title = len(head) > 1 and any(map(is_header, _cut(head[1:3], best))) and has_header
    if (any(alone[:1]) and not is_title) or (not has_header and (any(alone) or share < 0.5)):
        return ""
    return best


def _is_cut_by_spaces(head: list[str]) -> bool:
    """As np.savetxt and R write by default. Words have spaces too, so it takes values to tell."""
    rows = [_SPACED_CELL.findall(line) for line in head if not line.startswith("#")]
    body = rows[1:] or rows
    if len({len(row) for row in body}) != 1 or len(body[0]) < 2:
        return False
    if len(rows[0]) == 1 and not rows[0][0].startswith('"'):
        return False  # one column, with spaces between the thousands
    cells = (cell for row in body for cell in row)
    return all(
        number_in(x, "point") is not None or _QUOTED.fullmatch(x) or SAMPLE_FILE.fullmatch(x)
        for x in cells
    )


def _cut(lines: list[str], delimiter: str) -> list[list[str]]:
    return [next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in lines]


def is_header(cells: Iterable[object]) -> bool:
    return any(plain_name(str(cell)) in KNOWN_COLUMNS for cell in cells)


def _unquoted(cell: str) -> str:
    quoted = _QUOTED.fullmatch(cell)
    return quoted[1].replace('""', '"') if quoted else cell
