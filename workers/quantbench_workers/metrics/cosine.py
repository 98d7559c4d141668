"""The cosine similarity of an embedding to fp32's of the same sample."""

import numpy as np

from quantbench.schema.evidence import Figure
from quantbench_workers.metrics.base import (
    Accumulator,
    Means,
    Predictions,
    short_of_one,
)


class Cosine(Accumulator):
    def __init__(self) -> None:
        self._cosines = Means(1)

    def add(self, sample: Predictions) -> None:
        is_same = np.array_equal(sample.before, sample.after)
        self._cosines.add(np.array([1 if is_same else (sample.before * sample.after).sum()]))

    def figure(self) -> Figure | None:
        return short_of_one(self._cosines) if self._cosines.count else None
