"""What a long step has done so far, kept so that the next attempt need not repeat it."""

import hashlib
import json
import shutil
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from quantbench.atomic import atomic_path
from quantbench.record import Record
from quantbench_workers.arrays import Array, Tensors

R = TypeVar("R", bound=Record)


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
            with atomic_path(self._path(name)) as partial, partial.open("wb") as file:
                np.savez(file, allow_pickle=False, **arrays)

    def load(self, name: str) -> Tensors | None:
        try:
            with np.load(self._path(name)) as arrays:
                return dict(arrays)
        except (OSError, EOFError, ValueError, zipfile.BadZipFile):  # absent, or cut short
            return None

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _path(self, name: str) -> Path:
        return self.folder / hashlib.sha256(name.encode()).hexdigest()
