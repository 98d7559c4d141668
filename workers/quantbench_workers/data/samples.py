"""Samples as a stream of model inputs that can be read again and again."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress, cycle, islice
from pathlib import Path
from typing import Self

import numpy as np

from quantbench.errors import BadData
from quantbench.fit import Feeding, feeding
from quantbench.sources import LABELS, DataSummary, ModelSummary, TensorInfo
from quantbench_workers.arrays import Array, Tensors
from quantbench_workers.data import npz

_LARGE_BATCH_BYTES = 2**26


@dataclass(frozen=True)
class Batch:
    feeds: Tensors
    labels: Array | None
    size: int
    padded: bool  # whether further rows follow that only fill up a fixed batch


@dataclass(frozen=True)
class Samples:
    """Some or all rows of a data set. Rows that hold NaN or infinity are left out."""

    path: Path
    model: ModelSummary
    data: DataSummary
    chosen: Array  # one boolean for each row

    @classmethod
    def of(cls, path: Path, model: ModelSummary, data: DataSummary) -> Self:
        return cls(path, model, data, np.ones(data.samples, bool))

    @property
    def feeding(self) -> Feeding:
        return feeding(self.model, self.data)

    @property
    def count(self) -> int:
        return int(self.chosen.sum())

    @property
    def calls(self) -> int:
        """How many batches `batches` yields, at most."""
        return math.ceil(self.count / self.feeding.natural_batch)

    def split(self, count: int, seed: int) -> tuple[Self, Self]:
        """Give `count` rows and the rest. At random, because files are often sorted by class."""
        picked = np.zeros_like(self.chosen)
        rows = np.random.default_rng(seed).permutation(np.flatnonzero(self.chosen))
        picked[rows[:count]] = True
        return replace(self, chosen=picked), replace(self, chosen=self.chosen & ~picked)

    def at_most(self, count: int, seed: int = 0) -> Self:
        return self.split(count, seed)[0]

    def batches(self) -> Iterator[Batch]:
        """Yield every row once, in the smallest batch that the model takes."""
        how, rows = self.feeding, self._rows()
        while group := list(islice(rows, how.natural_batch)):
            filled = list(islice(cycle(group), how.natural_batch))
            labels = np.stack([row[LABELS] for row in group]) if self._labelled else None
            yield Batch(self._join(filled, how), labels, len(group), len(group) < len(filled))

    def for_timing(
        self, batch_size: int, axes: Mapping[str, int] | None = None, most: int = 4
    ) -> list[Tensors]:
        """Give a few full batches. Rows and swept axes are cut or repeated to fit."""
        how, rows, batches = self.feeding, cycle(self._rows()), list[Tensors]()
        while len(batches) < min(most, max(self.count // batch_size, 1)):
            feeds = self._join(list(islice(rows, batch_size)), how)
            batches.append(
                {x.name: _resized(feeds[x.name], x, axes or {}) for x in self.model.inputs}
            )
            if sum(array.nbytes for array in batches[0].values()) > _LARGE_BATCH_BYTES:
                break
        return batches

    @property
    def _labelled(self) -> bool:
        return self.data.label_range is not None and LABELS not in self.feeding.arrays.values()

    def _rows(self) -> Iterator[Tensors]:
        names = [*self.feeding.arrays.values(), *([LABELS] if self._labelled else [])]
        columns = [chain.from_iterable(npz.chunks(self.path, name)) for name in names]
        last = int(np.flatnonzero(self.chosen).max(initial=-1))
        usable = 0
        for row in compress(islice(zip(*columns, strict=True), last + 1), self.chosen):
            if _all_finite(row):
                usable += 1
                yield dict(zip(names, row, strict=True))
        if self.count and not usable:
            raise BadData("Every sample holds NaN or infinity.", "Check your preprocessing.")

    def _join(self, rows: Sequence[Tensors], how: Feeding) -> Tensors:
        feeds = {}
        for wanted in self.model.inputs:
            parts = [row[how.arrays[wanted.name]] for row in rows]
            if wanted.name not in how.whole:
                array = np.stack(parts)
            else:
                array = np.concatenate(parts) if len(parts) > 1 else np.asarray(parts[0])
            feeds[wanted.name] = _converted(array, wanted.dtype, wanted.name)
        return feeds


def _resized(array: Array, wanted: TensorInfo, sizes: Mapping[str, int]) -> Array:
    for index, axis in enumerate(wanted.shape or ()):
        if isinstance(axis, str) and axis in sizes:
            array = array.take(np.arange(sizes[axis]), axis=index, mode="wrap")
    return array


def _all_finite(arrays: Iterable[Array]) -> bool:
    return all(np.isfinite(array).all() for array in arrays if array.dtype.kind == "f")


def _converted(array: Array, dtype: str, name: str) -> Array:
    if dtype == "str":
        return array.astype(str).astype(object)
    if array.dtype.name == dtype:
        return array
    if dtype not in np.sctypeDict:
        import ml_dtypes  # noqa: F401 - teaches numpy names such as "bfloat16", and is slow to load
    with np.errstate(over="ignore"):
        converted = array.astype(dtype)
    if np.isfinite(converted).all() if "float" in dtype else (converted == array).all():
        return converted
    raise BadData(
        f"'{name}' holds values that do not fit {dtype}, which the model takes.",
        f"Preprocess it as you do for the model, and save it as {dtype}.",
    )
