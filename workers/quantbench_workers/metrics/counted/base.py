"""Counts by sample, and the paired bootstrap over them."""

from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

from quantbench.schema.evidence import Figure
from quantbench_workers.arrays import Array
from quantbench_workers.metrics.base import Accumulator, Predictions, no_narrower_than_unseen

P = TypeVar("P")

_RESAMPLES = 400


class Tally(ABC, Generic[P]):
    """One model's counts."""

    lower_is_better = False

    def __init__(self) -> None:
        self.samples = 0

    def add(self, prediction: P, labels: P) -> None:
        self._count(prediction, labels)
        self.samples += 1

    @property
    def value(self) -> float | None:
        return self.weighted(np.ones(self.samples)) if self.samples else None

    @property
    def answers(self) -> int:
        """How many things could have changed, such as words."""
        return self.samples

    @abstractmethod
    def weighted(self, weights: Array) -> float | None:
        """In percent, if each sample occurred so many times. None if there is nothing to find."""

    @abstractmethod
    def _count(self, prediction: P, labels: P) -> None: ...


class Ratio(Tally[P]):
    """One sum over all samples, divided by another."""

    def __init__(self) -> None:
        super().__init__()
        self._parts, self._wholes = array("d"), array("d")

    @abstractmethod
    def fraction(self, prediction: P, labels: P) -> tuple[float, float]:
        """What one sample adds to the numerator, and to the denominator."""

    @property
    def answers(self) -> int:
        return max(round(sum(self._wholes)), 1)

    def weighted(self, weights: Array) -> float | None:
        part, whole = (float(weights @ np.frombuffer(x)) for x in (self._parts, self._wholes))
        return 100 * part / whole if whole else None

    def _count(self, prediction: P, labels: P) -> None:
        part, whole = self.fraction(prediction, labels)
        self._parts.append(part)
        self._wholes.append(whole)


class Bootstrapped(Accumulator):
    def __init__(self, new: Callable[[], Tally[Any]]) -> None:
        self.before, self._after = new(), new()

    def add(self, sample: Predictions) -> None:
        self.before.add(sample.before, sample.labels)
        self._after.add(sample.after, sample.labels)

    def figure(self) -> Figure | None:
        count, value = self.before.samples, self._after.value
        if value is None or (drop := self._drop(np.ones(count))) is None:
            return None
        rng = np.random.default_rng(0)
        draws = (
            np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(_RESAMPLES)
        )
        drops = [each for each in map(self._drop, draws) if each is not None]
        low, high = np.percentile(drops or [drop], [2.5, 97.5])
        return Figure(
            value=value, drop=no_narrower_than_unseen(drop, low, high, self.before.answers)
        )

    def _drop(self, weights: Array) -> float | None:
        before, after = self.before.weighted(weights), self._after.weighted(weights)
        if before is None or after is None:
            return None
        return after - before if self.before.lower_is_better else before - after
