"""Drafts and variant files that have been built before. Timings are never cached."""

import hashlib
import json
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from importlib.resources import files
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from quantbench.errors import Damaged
from quantbench.schema.assets import Manifest
from quantbench.storage.hashes import DIGEST
from quantbench.storage.local import Store

_LIBRARIES = (
    *("numpy", "onnx", "onnx-ir", "onnxruntime", "onnxruntime-gpu", "scipy"),
    *("pillow", "tokenizers"),  # which turn stored samples into the inputs that calibrate
    *("onnxruntime-migraphx", "tensorrt-cu12", "tensorrt-cu13", "apache-tvm"),  # which compile
)
_IN_USE_SECONDS = 3600
_HASHES = ".sha256.json"  # in each entry: its files' digests, by name
_FILE_LIST = TypeAdapter(dict[str, Annotated[str, Field(pattern=f"^{DIGEST.pattern}$")]])
_OWN_NAME = re.compile(rf"{DIGEST.pattern}(\.checkpoints)?|[0-9a-f]{{32}}\.partial")


def cache_key(*parts: object) -> str:
    """Hash the parts, which must be JSON values, together with the code that builds from them."""
    return hashlib.sha256(
        json.dumps([_code_version(), *parts], sort_keys=True).encode()
    ).hexdigest()


@cache
def source_digest() -> bytes:
    # The source itself, because installs from git change code without changing the version.
    # The backend's too, since it decides what a step's settings mean and how samples are read.
    digest = hashlib.sha256()
    for package in ("quantbench", "quantbench_workers"):
        for source in sorted(Path(str(files(package))).rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.digest()


@cache
def _code_version() -> str:
    digest = hashlib.sha256(source_digest())
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            digest.update(f"{library} {version(library)}".encode())
    return digest.hexdigest()


@dataclass(frozen=True)
class Cache:
    """One folder for each key. Past the limit, the longest unused go first."""

    root: Path
    limit_bytes: int
    store: Store  # the job's own, from whose files entries are built

    def find(self, key: str) -> Path | None:
        """A damaged entry is dropped, so that it is built again."""
        try:
            os.utime(folder := self.root / key)
        except FileNotFoundError:
            return None
        if self._is_whole(folder):
            return folder
        self._drop(folder)
        return None

    def stored(self, folder: Path, entry: str) -> Manifest:
        """Put an entry's files in the store, under the hashes that they were built with."""
        try:
            files = _hashes_in(folder)
            for name, digest in files.items():
                self.store.add(folder / name, digest)
        except (FileNotFoundError, ValidationError) as error:
            raise Damaged(
                f"An entry of the cache, {folder}, is damaged or was dropped while in use.",
                "Run it again, which builds that anew.",
            ) from error
        return Manifest(entry=entry, files=files)

    def drop_damaged(self) -> int:
        """Check every entry, and count those that had to go."""
        listed = (each for each in self._entries() if (each / _HASHES).exists())
        damaged = [x for x in listed if x.suffix != ".partial" and not self._is_whole(x)]
        for folder in damaged:
            self._drop(folder)
        return len(damaged)

    def fill(self, key: str, write: Callable[[Path], None]) -> Path:
        """Give the key's folder, having `write` make its files unless they are there already."""
        if found := self.find(key):
            return found
        partial = self.root / f"{uuid.uuid4().hex}.partial"
        partial.mkdir(parents=True)
        try:
            write(partial)
            self.store.verify_all()  # or what a damaged file gave would stay under a good key
            self._note_hashes(partial)
            try:
                partial.rename(self.root / key)
            except OSError:
                if not self.find(key):  # otherwise another worker was first, with the same files
                    raise
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        self._evict()
        return self.root / key

    def folder(self, *parts: object) -> Path:
        """One that its user fills and changes, as a vendor's library does with its own cache.

        Its files have no hashes, so checking them is up to that library.
        """
        return self.fill(cache_key(*parts), lambda _: None)

    def _note_hashes(self, folder: Path) -> None:
        files = sorted(each for each in folder.rglob("*") if each.is_file())
        hashes = {str(x.relative_to(folder)): self.store.verifier.digest(x) for x in files}
        (folder / _HASHES).write_text(json.dumps(hashes), encoding="ascii")

    def _is_whole(self, folder: Path) -> bool:
        try:
            hashes = _hashes_in(folder)
        except (FileNotFoundError, ValidationError):
            return False
        return all(self.store.verifier.is_whole(folder / name, x) for name, x in hashes.items())

    def _entries(self) -> Iterator[Path]:
        """The home may be a folder in which the user has a `cache` too."""
        return (each for each in self.root.glob("*") if _OWN_NAME.fullmatch(each.name))

    def _drop(self, folder: Path) -> None:
        with suppress(FileNotFoundError):
            # Renamed first, so that no reader finds half of it.
            shutil.rmtree(folder.rename(self.root / f"{uuid.uuid4().hex}.partial"))

    def _evict(self) -> None:
        entries = []
        for folder in self._entries():
            with suppress(FileNotFoundError):
                size = sum(file.stat().st_size for file in folder.iterdir())
                entries.append((folder.stat().st_mtime, size, folder))
        total = sum(size for _, size, _ in entries)
        for used, size, folder in sorted(entries):
            unwanted = total > self.limit_bytes or folder.suffix == ".partial"
            if unwanted and time.time() - used > _IN_USE_SECONDS:
                self._drop(folder)
                total -= size


def _hashes_in(folder: Path) -> dict[str, str]:
    return _FILE_LIST.validate_json((folder / _HASHES).read_bytes())
