"""Immutable files, named by their SHA-256."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from quantbench.atomic import atomic_path
from quantbench.errors import NotFound, Unreachable
from quantbench.schema.assets import Manifest

DIGEST = re.compile("[0-9a-f]{64}")


class Listed(NamedTuple):
    digest: str
    size_bytes: int
    changed_at: float  # as time.time() counts


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Store:
    """A folder of artifacts. One is either whole and on disk, or absent."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def path(self, digest: str) -> Path:
        """Give the artifact as a local file, which must not be changed."""
        if not self.has(digest):
            self.check()
            raise no_such_file(digest)
        return self.place(digest)

    def has(self, digest: str) -> bool:
        return bool(DIGEST.fullmatch(digest)) and self.place(digest).is_file()

    def check(self) -> None:
        """Its folder may be on a disk that is not mounted."""
        if not self.root.is_dir():
            raise Unreachable("The store's folder is not there.", "Is its disk mounted?")

    def add(self, path: Path, digest: str | None = None) -> str:
        """Keep a file that nobody will change again: it is hard-linked where that is possible."""
        digest = digest or digest_of(path)
        place = self.place(digest)
        if not place.exists():
            self.check()
            place.parent.mkdir(exist_ok=True)
            self._put(path, place)
        return digest

    def borrow(self, path: Path) -> str:
        """Refer to a user's file where it lies. Only for a store that ends with the command."""
        digest = digest_of(path)
        place = self.place(digest)
        if not place.exists():
            place.parent.mkdir(parents=True, exist_ok=True)
            place.symlink_to(path.resolve())
        return digest

    def link(self, path: Path, digest: str) -> None:
        """Share another store's file at no cost. Only for a store that ends with its job."""
        place = self.place(digest)
        place.parent.mkdir(exist_ok=True)
        try:
            place.hardlink_to(path)  # which outlasts the other's dropping it
        except OSError:
            place.symlink_to(path)

    def listing(self) -> Iterator[Listed]:
        for path in self.root.glob("??/*"):
            with suppress(FileNotFoundError):
                if DIGEST.fullmatch(path.name):
                    facts = path.stat()
                    yield Listed(path.name, facts.st_size, facts.st_mtime)

    def delete(self, digest: str) -> None:
        self.place(digest).unlink(missing_ok=True)

    def delete_unfinished(self, before: float) -> None:
        """What killed processes left of the files that they were writing."""
        for path in self.root.glob("??/*.partial"):
            with suppress(FileNotFoundError):
                if path.stat().st_ctime < before:
                    path.unlink()

    def add_all(self, entry: str, files: Mapping[str, Path]) -> Manifest:
        return Manifest(entry=entry, files={name: self.add(path) for name, path in files.items()})

    def checkout(self, manifest: Manifest, folder: Path) -> Path:
        """Give a path at which the entry opens with its other files beside it."""
        if len(manifest.files) == 1:
            return self.path(manifest.files[manifest.entry])
        for name, digest in manifest.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            # A copy, because ONNX readers refuse weights behind a link of either kind.
            shutil.copyfile(self.path(digest), folder / name)
        return folder / manifest.entry

    def place(self, digest: str) -> Path:
        return self.root / digest[:2] / digest

    def _put(self, source: Path, place: Path) -> None:
        with atomic_path(place) as partial:
            try:
                partial.hardlink_to(source.resolve())
            except OSError:
                shutil.copyfile(source, partial)
            sync(partial)
        sync(place.parent)


class SharedStore(Store):
    """An installation's own. It is never empty, since that is how an unmounted disk looks."""

    def create(self) -> None:
        (self.root / "00").mkdir(exist_ok=True)

    def check(self) -> None:
        super().check()
        if not any(self.root.iterdir()):
            raise Unreachable(
                "The store's folder is empty.",
                "Is its disk mounted? If its files are lost for good, make any folder in it.",
            )


def no_such_file(digest: str) -> NotFound:
    return NotFound(f"The store has no file {digest:.12}.", "Upload or build it again.")


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
