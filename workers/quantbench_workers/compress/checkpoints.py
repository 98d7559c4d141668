"""What a long step has done so far, kept so that the next attempt need not repeat it."""

import hashlib
import json
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from quantbench.atomic import atomic_path
from quantbench.record import Record
from quantbench_workers.arrays import Array, Tensors

R = TypeVar("R", bound=Record)

_HASH_BYTES = 32  # a file is the SHA-256 of an .npz, and then that .npz


def packed(record: Record) -> Array:
    return np.array(json.dumps(record.model_dump()))  # unlike pydantic's JSON, it keeps infinity


def unpacked(kind: type[R], array: Array) -> R:
    return kind.model_validate(json.loads(str(array)))


def within(arrays: Tensors, prefix: str) -> Tensors:
    return {key.removeprefix(prefix): x for key, x in arrays.items() if key.startswith(prefix)}


@dataclass(frozen=True)
class Checkpoints:
    """Another worker may be building the same Draft, and may clear the folder at any moment."""

    folder: Path

    def save(self, name: str, arrays: Tensors) -> None:
        with suppress(FileNotFoundError):
            self.folder.mkdir(parents=True, exist_ok=True)
            with atomic_path(self._path(name)) as partial, partial.open("w+b") as file:
                file.seek(_HASH_BYTES)
                np.savez(file, allow_pickle=False, **arrays)
                file.seek(_HASH_BYTES)
                digest = hashlib.file_digest(file, "sha256").digest()
                file.seek(0)
                file.write(digest)

    def load(self, name: str) -> Tensors | None:
        """None if it is absent or damaged."""
        with suppress(OSError), self._path(name).open("rb") as file:
            if file.read(_HASH_BYTES) == hashlib.file_digest(file, "sha256").digest():
                file.seek(_HASH_BYTES)
                with np.load(file) as arrays:
                    return dict(arrays)
        return None

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _path(self, name: str) -> Path:
        return self.folder / hashlib.sha256(name.encode()).hexdigest()
