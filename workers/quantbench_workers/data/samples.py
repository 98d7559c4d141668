"""Samples as a stream of model inputs that can be read again and again."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress, cycle, islice
from pathlib import Path
from typing import Self

import ml_dtypes  # noqa: F401 - teaches numpy the name "bfloat16"
import numpy as np

from quantbench.errors import BadData
from quantbench.fit import Feeding, feeding
from quantbench.sources import LABELS, DataSummary, ModelSummary
from quantbench_workers.arrays import Array, Tensors
from quantbench_workers.data import npz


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

    def for_timing(self, batch_size: int, most: int = 4) -> list[Tensors]:
        """Give a few full batches, repeating rows where there are too few."""
        rows = list(islice(self._rows(), batch_size * most))
        endless = cycle(rows)
        count = max(len(rows) // batch_size, 1)
        return [self._join(list(islice(endless, batch_size)), self.feeding) for _ in range(count)]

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
            array = np.asarray(parts[0]) if wanted.name in how.whole else np.stack(parts)
            feeds[wanted.name] = _converted(array, wanted.dtype, wanted.name)
        return feeds


def _all_finite(arrays: Iterable[Array]) -> bool:
    return all(np.isfinite(array).all() for array in arrays if array.dtype.kind == "f")


def _converted(array: Array, dtype: str, name: str) -> Array:
    if dtype == "str":
        return array.astype(str).astype(object)
    if array.dtype == dtype:
        return array
    with np.errstate(over="ignore"):
        converted = array.astype(dtype)
    if np.isfinite(converted).all() if "float" in dtype else (converted == array).all():
        return converted
    raise BadData(
        f"'{name}' holds values that do not fit {dtype}, which the model takes.",
        f"Preprocess it as you do for the model, and save it as {dtype}.",
    )
