"""Arrays that are kept for later: in memory while there is room, and then on disk."""

import os
import uuid
from dataclasses import dataclass
from io import BufferedRandom
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from quantbench_workers.arrays import Array

MEMORY_BYTES = 3 * 2**29


@dataclass
class MemoryBudget:
    """The memory that some caches share, and the folder for what does not fit."""

    folder: Path
    taken_bytes: int = 0


class _OnDisk(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class ActivationCache:
    """One tensor's values, call by call. Its memory is given back when nothing refers to it."""

    def __init__(self, memory: MemoryBudget) -> None:
        self._memory, self._held_bytes = memory, 0
        self._items: list[Array | _OnDisk] = []
        self._file: BufferedRandom | None = None

    def append(self, array: Array) -> None:
        if self._memory.taken_bytes + array.nbytes <= MEMORY_BYTES or array.dtype == object:
            self._memory.taken_bytes += array.nbytes
            self._held_bytes += array.nbytes
            self._items.append(array)
        else:
            # With a name, so that it counts towards the job's scratch space.
            self._file = self._file or (self._memory.folder / uuid.uuid4().hex).open("w+b")
            self._items.append(_OnDisk(self._file.seek(0, os.SEEK_END), array.shape, array.dtype))
            self._file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)

    def __getitem__(self, call: int) -> Array:
        item = self._items[call]
        if not isinstance(item, _OnDisk):
            return item
        assert self._file is not None
        self._file.seek(item.offset)
        array = np.empty(item.shape, item.dtype)
        self._file.readinto(array.reshape(-1).view(np.uint8).data)
        return array

    def __del__(self) -> None:
        self._memory.taken_bytes -= self._held_bytes
        if self._file:
            Path(self._file.name).unlink(missing_ok=True)
            self._file.close()
