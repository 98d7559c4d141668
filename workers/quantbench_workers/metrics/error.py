"""RMSE and MAE. The drop is the percent by which the error grew, by the delta method."""

import numpy as np

from quantbench.schema.evidence import Figure
from quantbench.schema.result import Interval
from quantbench_workers.metrics.base import (
    Accumulator,
    Means,
    Predictions,
)

_ANY_GROWTH = 1e6  # percent; it stands for infinity, which JSON lacks


class MeanError(Accumulator):
    def __init__(self, power: int) -> None:
        self._power, self._errors = power, Means(2)

    def add(self, sample: Predictions) -> None:
        misses = (np.abs(each - sample.labels) for each in (sample.before, sample.after))
        self._errors.add(*(np.mean(each**self._power).reshape(1) for each in misses))

    def figure(self) -> Figure | None:
        if not self._errors.count:
            return None
        (before, after), root = self._errors.means, 1 / self._power
        if not before:
            growths = [_ANY_GROWTH if after else 0] * 3
        else:
            ratio = after / before
            margin = self._errors.margin(-ratio / before, 1 / before)
            ratios = ratio, max(ratio - margin, 0), ratio + margin
            growths = [min(100 * (each**root - 1), _ANY_GROWTH) for each in ratios]
        drop = Interval(value=growths[0], low=growths[1], high=growths[2])
        return Figure(value=after**root, drop=drop)
