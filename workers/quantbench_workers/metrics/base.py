"""What a metric is given, and the running sums that several share."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from typing import NamedTuple

import numpy as np

from quantbench.analysis.quality import Z_95, paired_drop
from quantbench.schema.evidence import Figure
from quantbench.schema.result import Interval
from quantbench_workers.arrays import Array


class Predictions(NamedTuple):
    """Of one sample, with all that does not count taken out. The first axis counts answers."""

    before: Array  # fp32's
    after: Array
    labels: Array
    scores: tuple[Array, Array] | None = None  # that the two were picked from, by class


class Accumulator(ABC):
    """Running sums of one metric, so that memory does not grow with the samples."""

    @abstractmethod
    def add(self, sample: Predictions) -> None: ...

    @abstractmethod
    def figure(self) -> Figure | None:
        """The variant's value, and its paired drop from fp32's. None if there is too little."""


class Means:
    """The means of a few series, and how they vary together."""

    def __init__(self, series: int) -> None:
        self.count, self._sums, self._products = 0, np.zeros(series), np.zeros((series, series))

    def add(self, *series: Array) -> None:
        values = np.stack(series).astype(float)
        values = values[:, np.isfinite(values).all(axis=0)]
        self.count += values.shape[1]
        self._sums += values.sum(axis=1)
        self._products += values @ values.T

    @property
    def means(self) -> Array:
        return self._sums / self.count

    def margin(self, *weights: float) -> float:
        """Half the 95% interval of this weighted sum of the means."""
        covariance = self._products / self.count - np.outer(self.means, self.means)
        variance = max(float(np.array(weights) @ covariance @ np.array(weights)), 0)
        return Z_95 * math.sqrt(variance / max(self.count - 1, 1))


def count_tuples(*columns: Array) -> Counter[tuple[int, ...]]:
    """How often each combination of their values occurs."""
    if len(columns[0]) == 1:
        return Counter([tuple(int(column[0]) for column in columns)])
    values, places = np.unique(np.stack(columns).astype(np.int64), return_inverse=True)
    sizes = (len(values),) * len(columns)
    keys, counts = np.unique(
        np.ravel_multi_index(tuple(places.reshape(len(columns), -1)), sizes), return_counts=True
    )
    rows = values[np.stack(np.unravel_index(keys, sizes), axis=1)].tolist()
    return Counter(dict(zip(map(tuple, rows), counts.tolist(), strict=True)))


def no_narrower_than_unseen(drop: float, low: float, high: float, samples: int) -> Interval:
    """The spread of the samples knows nothing of changes that none of them has shown."""
    least = paired_drop(0, 0, samples).high
    return Interval(value=drop, low=min(low, drop - least), high=max(high, drop + least))


def short_of_one(shares: Means) -> Figure:
    value, margin = 100 * min(float(shares.means[0]), 1), 100 * shares.margin(1)
    drop = 100 - value
    return Figure(
        value=value, drop=Interval(value=drop, low=max(drop - margin, 0), high=drop + margin)
    )
