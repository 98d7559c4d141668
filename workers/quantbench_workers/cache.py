"""Drafts and variant files that have been built before. Timings are never cached."""

import hashlib
import json
import os
import shutil
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from importlib.resources import files
from pathlib import Path

_LIBRARIES = (
    *("numpy", "onnx", "onnx-ir", "onnxruntime", "onnxruntime-gpu", "scipy"),
    *("pillow", "tokenizers"),  # which turn stored samples into the inputs that calibrate
    *("onnxruntime-migraphx", "tensorrt-cu12", "tensorrt-cu13", "apache-tvm"),  # which compile
)
_IN_USE_SECONDS = 3600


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

    def find(self, key: str) -> Path | None:
        try:
            os.utime(self.root / key)
        except FileNotFoundError:
            return None
        return self.root / key

    def fill(self, key: str, write: Callable[[Path], None]) -> Path:
        """Give the key's folder, having `write` make its files unless they are there already."""
        if found := self.find(key):
            return found
        partial = self.root / f"{uuid.uuid4().hex}.partial"
        partial.mkdir(parents=True)
        try:
            write(partial)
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
        """One that its user fills and changes, as a vendor's library does with its own cache."""
        return self.fill(cache_key(*parts), lambda _: None)

    def _evict(self) -> None:
        entries = []
        for folder in self.root.iterdir():
            with suppress(FileNotFoundError):
                size = sum(file.stat().st_size for file in folder.iterdir())
                entries.append((folder.stat().st_mtime, size, folder))
        total = sum(size for _, size, _ in entries)
        for used, size, folder in sorted(entries):
            unwanted = total > self.limit_bytes or folder.suffix == ".partial"
            if unwanted and time.time() - used > _IN_USE_SECONDS:
                with suppress(FileNotFoundError):
                    # Renamed first, so that no reader finds half of it.
                    shutil.rmtree(folder.rename(self.root / f"{uuid.uuid4().hex}.partial"))
                total -= size
