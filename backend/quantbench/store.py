"""Immutable files, named by their SHA-256."""

import hashlib
import os
import re
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path

from quantbench.errors import NotFound
from quantbench.sources import Manifest


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Store:
    """A folder of artifacts. One is either whole and on disk, or absent."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def path(self, digest: str) -> Path:
        """Give the artifact as a local file, which must not be changed."""
        if not re.fullmatch("[0-9a-f]{64}", digest) or not self._place(digest).is_file():
            raise NotFound(f"The store has no file {digest:.12}.", "Upload or build it again.")
        return self._place(digest)

    def add(self, path: Path, digest: str | None = None) -> str:
        """Keep a file that nobody will change again: it is hard-linked where that is possible."""
        digest = digest or digest_of(path)
        place = self._place(digest)
        if not place.exists():
            place.parent.mkdir(parents=True, exist_ok=True)
            self._put(path, place)
        return digest

    def borrow(self, path: Path) -> str:
        """Refer to a user's file where it lies. Only for a store that ends with the command."""
        digest = digest_of(path)
        place = self._place(digest)
        if not place.exists():
            place.parent.mkdir(parents=True, exist_ok=True)
            place.symlink_to(path.resolve())
        return digest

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

    def _place(self, digest: str) -> Path:
        return self.root / digest[:2] / digest

    def _put(self, source: Path, place: Path) -> None:
        partial = place.with_name(f"{uuid.uuid4().hex}.partial")
        try:
            try:
                partial.hardlink_to(source.resolve())
            except OSError:
                shutil.copyfile(source, partial)
            _sync(partial)
            partial.replace(place)
            _sync(place.parent)
        finally:
            partial.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
