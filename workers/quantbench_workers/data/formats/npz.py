"""Read an .npz a few rows at a time, whatever its size."""

import math
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from quantbench_workers.arrays import Array

_CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class Header:
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize


def read_header(stream: IO[bytes]) -> Header:
    if npy.read_magic(stream) == (1, 0):
        return Header(*npy.read_array_header_1_0(stream))
    return Header(*npy.read_array_header_2_0(stream))


def chunks(path: Path, name: str) -> Iterator[Array]:
    """Yield one array of the file as consecutive runs of rows."""
    with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as stream:
        header = read_header(stream)
        step = max(_CHUNK_BYTES // max(header.row_bytes, 1), 1)
        if header.fortran_order and header.row_bytes:
            yield from _column_major_chunks(stream, header, step)
            return
        for start in range(0, header.shape[0], step):
            count = min(step, header.shape[0] - start)
            flat = np.frombuffer(stream.read(count * header.row_bytes), header.dtype)
            yield flat.reshape(count, *header.shape[1:])


def _column_major_chunks(stream: IO[bytes], header: Header, step: int) -> Iterator[Array]:
    # pandas hands out such arrays. A row is spread over the whole file, so it must be mapped.
    with tempfile.TemporaryFile() as cached:
        shutil.copyfileobj(stream, cached)
        cached.flush()
        array = np.memmap(cached, header.dtype, "r", shape=header.shape, order="F")
        for start in range(0, len(array), step):
            yield np.array(array[start : start + step], order="C")
