"""An .npz with an array for each input: one sample, or several along a first axis."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from quantbench.portable.types import Array, Settings, Tensors


def read(inputs: Settings, paths: Sequence[str]) -> Iterator[Tensors]:
    for path in paths:
        stored = _arrays_in(path, list(inputs))
        columns = []
        for name, wanted in inputs.items():
            if (array := stored.get(name, stored.get(wanted["array"]))) is None:
                raise ValueError(f"'{path}' has no array '{name}'. It has {list(stored)}.")
            if array.ndim < (rank := wanted["sample_rank"]):
                raise ValueError(f"One sample of '{name}' has {rank} axes, and not {array.ndim}.")
            columns.append(array[None] if array.ndim == rank else array)
        if len({len(each) for each in columns}) > 1:
            raise ValueError(f"The arrays of '{path}' do not hold the same number of samples.")
        yield from (dict(zip(inputs, row, strict=True)) for row in zip(*columns, strict=True))


def _arrays_in(path: str, names: list[str]) -> dict[str, Array]:
    if not (path.endswith(".npz") or (path.endswith(".npy") and len(names) == 1)):
        raise ValueError(f"This model takes an .npz with {names}, and '{path:.80}' is not one.")
    try:
        with Path(path).open("rb") as file:
            stored = np.load(file)
            return {names[0]: stored} if isinstance(stored, np.ndarray) else dict(stored)
    except (ValueError, EOFError, BadZipFile) as error:
        raise ValueError(f"'{path}' is damaged, or is not a file of plain arrays.") from error
