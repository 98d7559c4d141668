"""Keep a text file whole for a language model, whatever else its lines may be to other models."""

from collections.abc import Callable
from pathlib import Path

from quantbench.errors import BadData, BadInput
from quantbench.files.text_tables import MAX_LINE_CHARACTERS
from quantbench.schema.assets import PLAIN_TEXT, DataSummary, Inspected
from quantbench.text import encoding_named, encoding_of

TEXT_SUFFIXES = (".txt", ".text", ".raw", ".md", ".tokens")


def with_plain_text(
    as_table: Callable[[], Inspected[DataSummary]], path: Path, scratch: Path, encoding: str | None
) -> Inspected[DataSummary]:
    """Prose that is no table is refused only when a model that needs one meets it."""
    copy = scratch / PLAIN_TEXT
    try:
        found = as_table()
    except BadInput as error:
        if not (lines := _copy_as_utf8(path, copy, encoding)):
            raise
        summary = DataSummary(
            kind="text",
            samples=lines,
            arrays=(),
            size_bytes=copy.stat().st_size,
            notes=(str(error),),
        )
        files = {PLAIN_TEXT: copy}
        return Inspected(entry=PLAIN_TEXT, files=files, companions=files, summary=summary)
    if found.summary.kind == "table" and _copy_as_utf8(path, copy, encoding):
        return found.model_copy(update={"companions": {PLAIN_TEXT: copy}})
    return found


def _copy_as_utf8(path: Path, copy: Path, encoding: str | None) -> int:
    """Give the number of its lines, which is 0 if it is no text."""
    with path.open("rb") as raw:
        encoding = encoding or encoding_of(iter(lambda: raw.readline(MAX_LINE_CHARACTERS), b""))
    lines = 0
    try:
        with path.open(encoding=encoding_named(encoding)) as file, copy.open("wb") as written:
            while line := file.readline(MAX_LINE_CHARACTERS):
                if "\0" in line:
                    return 0
                written.write(line.removeprefix("\ufeff").encode())
                lines += bool(line.strip())
    except (UnicodeError, BadData):
        return 0
    return lines
