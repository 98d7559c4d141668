"""An .npz with an array for each input: one sample, or several along a first axis."""

from collections.abc import Iterator, Sequence

import numpy as np

from quantbench.portable.types import Array, Settings, Tensors


def read(inputs: Settings, paths: Sequence[str]) -> Iterator[Tensors]:
    for path in paths:
        stored = _arrays_in(path, list(inputs))
        columns = []
        for name, wanted in inputs.items():
            if (array := stored.get(name, stored.get(wanted["array"]))) is None:
                raise ValueError(f"'{path}' has no array '{name}'. It has {list(stored)}.")
            columns.append(array[None] if array.ndim == wanted["sample_rank"] else array)
        if len({len(each) for each in columns}) > 1:
            raise ValueError(f"The arrays of '{path}' do not hold the same number of samples.")
        yield from (dict(zip(inputs, row, strict=True)) for row in zip(*columns, strict=True))


def _arrays_in(path: str, names: list[str]) -> dict[str, Array]:
    if path.endswith(".npy") and len(names) == 1:
        return {names[0]: np.load(path)}
    if not path.endswith(".npz"):
        raise ValueError(f"This model takes an .npz with {names}, and '{path:.80}' is none.")
    with np.load(path) as file:
        return dict(file)
