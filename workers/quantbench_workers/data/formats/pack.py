"""A pack: samples that came as many files, kept as one plain zip.

`index.json` lists each sample's name and label, and the member `N` is the Nth sample's content.
`N.labels` has its boxes or its mask, if it has any.
"""

import json
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

from quantbench.schema.assets import DataSummary, Inspected

MOST_LABELS = 30_000
MAX_FILE_BYTES = 2**30
_INDEX = "index.json"


class Entry(NamedTuple):
    name: str
    label: str | None


def new_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    """With no date, so that the same samples give the same bytes, and find the same cache."""
    return archive.open(zipfile.ZipInfo(name), "w", force_zip64=True)


class PackWriter:
    def __init__(self, scratch: Path) -> None:
        self._path = scratch / "data.zip"
        self._archive = zipfile.ZipFile(self._path, "w")
        self.entries: list[Entry] = []

    def add(self, entry: Entry) -> IO[bytes]:
        self.entries.append(entry)
        return new_member(self._archive, str(len(self.entries) - 1))

    def annotate(self, labels: bytes) -> None:
        """The sample that was added last."""
        with new_member(self._archive, f"{len(self.entries) - 1}.labels") as member:
            member.write(labels)

    def finish(self, notes: Sequence[str], **summary: Any) -> Inspected[DataSummary]:
        with self._archive, new_member(self._archive, _INDEX) as index:
            index.write(json.dumps(self.entries).encode())
        are_sentences = (found := summary.get("annotations")) and found.kind == "transcripts"
        classes = [] if are_sentences else [each.label for each in self.entries]
        described = DataSummary(
            samples=len(self.entries),
            label_names=tuple(sorted(set(filter(None, classes)))),
            size_bytes=self._path.stat().st_size,
            notes=tuple(notes),
            **summary,
        )
        files = {self._path.name: self._path}
        return Inspected[DataSummary](entry=self._path.name, files=files, summary=described)


class Pack:
    def __init__(self, path: Path) -> None:
        self._archive = zipfile.ZipFile(path)
        self.entries = [Entry(*each) for each in json.loads(self._archive.read(_INDEX))]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._archive.close()

    def read(self, row: int) -> bytes:
        return self._archive.read(str(row))

    def annotation(self, row: int) -> bytes | None:
        with suppress(KeyError):
            return self._archive.read(f"{row}.labels")
        return None
