"""Sentences with a tag for each word, as CoNLL or as a table with lists."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import groupby, islice
from pathlib import Path

from quantbench.errors import BadData
from quantbench.files.tables import Grid
from quantbench.files.text_tables import TextTable
from quantbench.inputs.decoding.entities import TAGS, TOKENS
from quantbench.inputs.labels import plain_name
from quantbench.schema.assets import Annotations, DataSummary, Inspected
from quantbench.schema.options.preprocessing import TableFormat
from quantbench_workers.data.checks.table import inspect_table
from quantbench_workers.data.formats.pack import MOST_LABELS

Sentences = Callable[[], Iterator[tuple[int, list[str], list[str]]]]  # line, words and tags

_SUFFIXES = (".conll", ".conll03", ".iob", ".iob2", ".bio")
_TAG = re.compile(r"O|[BIESLU]-\S+", re.IGNORECASE)
_COMMENT = re.compile(r"# *[\w.: -]{1,40}=")
_WORD_COLUMNS = ("tokens", "words")
_TAG_COLUMNS = ("ner tags", "tags", "ner", "labels", "ner labels")
_LINES_TO_TELL = 2000


def conll_sentences(path: Path, filename: str, asked: TableFormat) -> Sentences | None:
    """None if it is no such file."""
    text = TextTable(path, filename, asked)
    head = [cells for _, cells in islice(_cells(text), _LINES_TO_TELL) if cells]
    if text.is_json or not head:
        return None
    [(width, _)] = Counter(map(len, head)).most_common(1)
    rows = [cells for cells in head if len(cells) == width]
    # CoNLL-2003 has the entities last, after chunks that are tagged alike.
    tagged = [
        place
        for place in range(1, width)
        if sum(bool(_TAG.fullmatch(cells[place])) for cells in rows) >= 0.9 * len(head)
    ]
    tags = {cells[tagged[-1]].upper()[:2] for cells in rows} if tagged else set()
    has_spans = "O" in tags and not tags.isdisjoint(["B-", "I-", "S-", "U-"])
    if not (has_spans or (filename.lower().endswith(_SUFFIXES) and width > 1)):
        return None
    tag = tagged[-1] if tagged else width - 1
    word = int(tag > 1 and all(cells[0].isdecimal() for cells in rows))

    def sentences() -> Iterator[tuple[int, list[str], list[str]]]:
        for is_sentence, group in groupby(_cells(text), lambda line: bool(line[1])):
            lines = list(group) if is_sentence else []
            for number, cells in lines:
                if len(cells) != width or (tagged and not _TAG.fullmatch(cells[tag])):
                    raise BadData(
                        f"Line {number} of '{filename}' is no word with its tag: "
                        f"'{' '.join(cells):.80}'.",
                        f"Write it as the others, with {width} columns and a tag such as O or "
                        "B-PER. An empty line ends a sentence.",
                    )
            if lines:
                yield lines[0][0], [x[word] for _, x in lines], [x[tag] for _, x in lines]

    return sentences


def _cells(text: TextTable) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(text.unfenced_lines(), start=1):
        cells = [x.strip() for x in line.strip().split("\t" if "\t" in line.strip() else None)]
        is_tagged = any(map(_TAG.fullmatch, cells[1:][-3:])) and not _COMMENT.match(line)
        if is_tagged or not line.startswith("#"):
            yield number, [] if line.startswith("-DOCSTART-") else cells


def listed_sentences(grid: Grid, filename: str) -> Sentences | None:
    """A list in JSON or Parquet has become a column for each item. CSV has them in one cell."""
    names = [re.sub(r"\[\d+\]$", "", plain_name(name)) for name in grid.names]
    words, tags = (
        next(([x for x, name in enumerate(names) if name == it] for it in usual if it in names), [])
        for usual in (_WORD_COLUMNS, _TAG_COLUMNS)
    )
    if not (words and tags):
        return None
    is_listed = grid.names[tags[0]].endswith("]")

    def items(cells: list[str], places: list[int]) -> list[str]:
        if not is_listed:
            return _items_in(cells[places[0]])
        last = max((count for count, place in enumerate(places, 1) if cells[place]), default=0)
        return [cells[place] for place in places[:last]]

    head = [[len(items(cells, x)) for x in (words, tags)] for _, cells in islice(grid.rows(), 50)]
    are_lists = is_listed and grid.names[words[0]].startswith(f"{TOKENS}[")
    # Or they are such as a post's count of words, and its keywords.
    if not (are_lists or 2 * sum(ours == theirs > 1 for ours, theirs in head) > len(head)):
        return None

    def sentences() -> Iterator[tuple[int, list[str], list[str]]]:
        for line, cells in grid.rows():
            own = items(cells, words), items(cells, tags)
            if len(own[0]) != len(own[1]) or not all(own[1]):
                raise BadData(
                    f"Line {line} of '{filename}' has {len(own[0])} words and "
                    f"{sum(map(bool, own[1]))} tags.",
                    "Give each word one tag.",
                )
            if own[0]:
                yield line, *own

    return sentences


def _items_in(cell: str) -> list[str]:
    """With spaces between them, or as Python and NumPy print a list."""
    if not (cell.startswith("[") and cell.endswith("]")):
        return cell.split()
    return ["".join(each) for each in re.findall(r"""'([^']*)'|"([^"]*)"|(-?\d+)""", cell)]


def inspect_sentences(sentences: Sentences, filename: str, scratch: Path) -> Inspected[DataSummary]:
    counts = Counter[str]()

    def rows() -> Iterator[tuple[int, list[str]]]:
        for line, words, tags in sentences():
            tags = [_unbroken(tag) for tag in tags]
            counts.update(tags)
            if len(counts) > MOST_LABELS:
                raise BadData(
                    f"'{filename}' has over {MOST_LABELS:,} different tags.",
                    "Are the words and the tags in the right columns?",
                )
            yield line, [" ".join(map(_unbroken, words)), " ".join(tags)]

    found = inspect_table(Grid([TOKENS, TAGS], rows), filename, scratch)
    tagged = {"annotations": Annotations(kind="tags", counts=counts)}
    return found.model_copy(update={"summary": found.summary.model_copy(update=tagged)})


def _unbroken(word: str) -> str:
    return word.replace(" ", "\N{NO-BREAK SPACE}")
