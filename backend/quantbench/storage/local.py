"""Immutable files, named by their SHA-256."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from quantbench.atomic import atomic_path, sync
from quantbench.errors import Damaged, NotFound, Unreachable
from quantbench.schema.assets import Manifest
from quantbench.storage.hashes import DIGEST, Verifier

MARK = "installation"  # the file that names the database which a store belongs to


class Listed(NamedTuple):
    digest: str
    size_bytes: int
    changed_at: float  # as time.time() counts


class Store:
    """A folder of artifacts, for one job or command. It gives out none that is damaged."""

    def __init__(self, root: Path) -> None:
        self.root, self._verifier = root, Verifier()

    @property
    def verifier(self) -> Verifier:
        return self._verifier

    def path(self, digest: str, verifier: Verifier | None = None) -> Path:
        """Give the artifact as a local file, which has that hash and must not be changed."""
        place = self.place(digest)
        if DIGEST.fullmatch(digest) and (verifier or self.verifier).is_whole(place, digest):
            return place
        if not self.has(digest):
            self.check()
            raise no_such_file(digest)
        if place.is_symlink():
            raise Damaged(f"'{place.readlink()}' changed while it was in use.", "Run it again.")
        raise damaged_file(digest)

    def verify(self, digest: str) -> None:
        self.path(digest)

    def verify_all(self) -> None:
        """What was made from these files counts only if none has changed meanwhile."""
        for each in self.listing():
            self.verify(each.digest)

    def has(self, digest: str) -> bool:
        return bool(DIGEST.fullmatch(digest)) and self.place(digest).is_file()

    def check(self) -> None:
        """Its folder may be on a disk that is not mounted."""
        if not self.root.is_dir():
            raise Unreachable("The store's folder is not there.", "Is its disk mounted?")

    def add(self, path: Path, digest: str | None = None) -> str:
        """Keep a file that nobody will change again. It replaces a damaged one of that name."""
        digest = digest or self.verifier.digest(path)
        place = self.place(digest)
        if not self.verifier.is_whole(place, digest):
            self.check()
            place.parent.mkdir(exist_ok=True)
            self._put(path, place)
        return digest

    def borrow(self, path: Path) -> str:
        """Refer to a user's file where it lies. Only for a store that ends with the command."""
        digest = self.verifier.digest(path)
        place = self.place(digest)
        if not place.exists():
            place.parent.mkdir(parents=True, exist_ok=True)
            place.symlink_to(path.resolve())
        return digest

    def borrowed(self) -> list[Path]:
        return [each.readlink() for each in self.root.glob("??/*") if each.is_symlink()]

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
            self.verify(digest)  # it may have changed on the way
        return folder / manifest.entry

    def place(self, digest: str) -> Path:
        return self.root / digest[:2] / digest

    def _put(self, source: Path, place: Path) -> None:
        with atomic_path(place) as partial:
            with suppress(OSError):
                if self._may_link(source):
                    partial.hardlink_to(source.resolve())
            if not partial.exists():
                shutil.copyfile(source, partial)
            sync(partial)
        sync(place.parent)

    def _may_link(self, source: Path) -> bool:
        return True


class SharedStore(Store):
    """An installation's own. It is never empty, since that is how an unmounted disk looks."""

    @property
    def verifier(self) -> Verifier:
        """A new one each time, since a server lasts for months."""
        return Verifier()

    def mark(self) -> str | None:
        try:
            return (self.root / MARK).read_text("ascii", errors="replace").strip()
        except FileNotFoundError:
            return None

    def set_mark(self, mark: str) -> None:
        with atomic_path(self.root / MARK) as partial:
            partial.write_text(f"{mark}\n", "ascii")
            sync(partial)

    def create(self) -> None:
        (self.root / "00").mkdir(exist_ok=True)

    def check(self) -> None:
        super().check()
        if not any(self.root.iterdir()):
            raise Unreachable(
                "The store's folder is empty.",
                "Is its disk mounted? If its files are lost for good, make any folder in it.",
            )

    def _may_link(self, source: Path) -> bool:
        """Damage to a cache's file must not reach the only lasting copy."""
        return source.stat().st_nlink == 1


def no_such_file(digest: str) -> NotFound:
    return NotFound(f"The store has no file {digest:.12}.", "Upload or build it again.")


def damaged_file(digest: str) -> Damaged:
    return Damaged(
        f"The store's file {digest:.12} is damaged: it does not have that hash.",
        "Upload or build it again, to repair it. 'quantbench verify' says what it belongs to.",
    )
