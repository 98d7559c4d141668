"""The format of a backup, in which damage to one part spares the others.

    TABLE.jsonl      a row on each line, which starts with its checksum
    index/DIGEST     the Contents, named by their hash: once before the files, and once after
    files/DIGEST     the stored files
    quantbench.json  the Contents, for a person to read

Format 1 has no index, and no checksums in its rows.
"""

import hashlib
import io
import json
import lzma
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from gzip import BadGzipFile
from pathlib import Path
from typing import IO, Any

from pydantic import ValidationError

from quantbench.errors import BadInput
from quantbench.record import Record
from quantbench.storage.checked_lines import checked, with_checksum
from quantbench.storage.hashes import DIGEST

_HEADER = "quantbench.json"
_CHUNK_BYTES = 2**20
# The last four if the user has compressed it.
_UNREADABLE = (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, BadGzipFile)


class Contents(Record):
    format: int = 2
    version: str
    revision: str
    origin: str | None = None  # of the installation
    rows: dict[str, int]  # by table
    last_ids: dict[str, int]  # so that an id that was deleted is not given out again
    files: int
    missing: tuple[str, ...] = ()  # files that the store had lost, or had damaged


class Writer:
    def __init__(self, archive: tarfile.TarFile) -> None:
        self._archive = archive

    def add_table(self, name: str, lines: IO[bytes]) -> None:
        self._add(f"{name}.jsonl", lines)

    def add_file(self, digest: str, content: IO[bytes]) -> None:
        self._add(f"files/{digest}", content)

    def add_index(self, contents: Contents, *, is_last: bool = False) -> None:
        text = contents.model_dump_json(indent=1).encode()
        self._add(f"index/{hashlib.sha256(text).hexdigest()}", io.BytesIO(text))
        if is_last:
            self._add(_HEADER, io.BytesIO(text))

    def _add(self, name: str, content: IO[bytes]) -> None:
        entry = tarfile.TarInfo(name)
        entry.size, entry.mode = content.seek(0, io.SEEK_END), 0o600
        content.seek(0)
        self._archive.addfile(entry, content)


def as_line(row: dict[str, Any]) -> bytes:
    return with_checksum(json.dumps(row, default=_in_utc).encode()) + b"\n"


def _in_utc(time: datetime) -> str:
    return (time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)).isoformat()


class Reader:
    """Gives only what is whole."""

    def __init__(self, archive: tarfile.TarFile) -> None:
        self._archive = archive
        self._members: dict[str, tarfile.TarInfo] = {}
        self._indexes: list[tarfile.TarInfo] = []
        with suppress(*_UNREADABLE):  # it is cut short there
            for each in archive:
                if each.isreg() and each.name.startswith("index/"):
                    self._indexes.append(each)
                elif each.isreg():
                    self._members.setdefault(each.name, each)
        self.contents = self._read_contents()

    @property
    def digests(self) -> list[str]:
        """Of its files, whole or not."""
        names = (name.removeprefix("files/") for name in self._members)
        return list(filter(DIGEST.fullmatch, names))

    def has_whole(self, digest: str, copy_to: IO[bytes] | None = None) -> bool:
        content, member = hashlib.sha256(), self._members.get(f"files/{digest}")
        for chunk in self._read(member):
            content.update(chunk)
            if copy_to:
                copy_to.write(chunk)
        return member is not None and content.hexdigest() == digest

    def faults(self) -> list[str]:
        """What is wrong with it, in words. This reads all of it."""
        found = [
            f"{lost:,} of the {count:,} rows of its table '{table}' are damaged."
            for table, count in self.contents.rows.items()
            if (lost := count - sum(1 for _ in self.rows(table)))
        ]
        if lost := self.contents.files - sum(map(self.has_whole, self.digests)):
            found.append(f"{lost:,} of its {self.contents.files:,} files are damaged or cut off.")
        return found

    def rows(self, table: str) -> Iterator[dict[str, Any]]:
        lines = self._read(self._members.get(f"{table}.jsonl"), by_line=True)
        for line in filter(None, map(checked, lines)) if self.contents.format > 1 else lines:
            with suppress(ValueError):
                if isinstance(row := json.loads(line), dict):
                    yield row

    def _read_contents(self) -> Contents:
        for index in reversed(self._indexes):  # the later knows what was missing
            text = b"".join(self._read(index))
            if index.name == f"index/{hashlib.sha256(text).hexdigest()}":
                return Contents.model_validate_json(text)
        return Contents.model_validate_json(b"".join(self._read(self._members.get(_HEADER))))

    def _read(self, member: tarfile.TarInfo | None, *, by_line: bool = False) -> Iterator[bytes]:
        if member and (content := self._archive.extractfile(member)):
            with suppress(*_UNREADABLE):
                yield from content if by_line else iter(lambda: content.read(_CHUNK_BYTES), b"")


@contextmanager
def open_backup(path: Path) -> Iterator[Reader]:
    with ExitStack() as opened:
        try:
            # With ignore_zeros it reads on past a damaged header.
            reader = Reader(opened.enter_context(tarfile.open(path, ignore_zeros=True)))
        except (*_UNREADABLE, ValidationError) as error:
            raise unreadable(path, "its list of contents is missing or damaged") from error
        yield reader


def unreadable(path: Path, why: object) -> BadInput:
    return BadInput(
        f"'{path}' is not a whole backup that this release can read ({why!s:.100}).",
        "Give a file that 'quantbench backup' wrote.",
    )
