"""Top-1 and top-5 accuracy."""

from collections import Counter

import numpy as np

from quantbench.analysis.quality import paired_drop
from quantbench.schema.evidence import Figure
from quantbench.schema.result import Interval
from quantbench_workers.arrays import Array
from quantbench_workers.metrics.base import (
    Accumulator,
    Means,
    Predictions,
    count_tuples,
)


class TopK(Accumulator):
    def __init__(self, k: int) -> None:
        self._k, self._labels = k, Counter[int]()
        self._right = self._lost = self._gained = 0
        self._by_sample = Means(2)  # its net loss, and its answers

    def add(self, sample: Predictions) -> None:
        if self._k == 1:
            was_right, is_right = sample.before == sample.labels, sample.after == sample.labels
        elif sample.scores and sample.scores[0].shape[1] > self._k:
            was_right, is_right = (self._in_top(each, sample.labels) for each in sample.scores)
        else:
            return
        lost, gained = int((was_right & ~is_right).sum()), int((is_right & ~was_right).sum())
        self._right += int(is_right.sum())
        self._lost, self._gained = self._lost + lost, self._gained + gained
        self._labels.update({label: n for (label,), n in count_tuples(sample.labels).items()})
        self._by_sample.add(np.array([lost - gained]), np.array([len(sample.labels)]))

    def figure(self) -> Figure | None:
        if not (total := self._labels.total()):
            return None
        drop, value = paired_drop(self._lost, self._gained, total), 100 * self._right / total
        if total > self._by_sample.count:  # a sample's tokens or pixels are not independent
            net, answers = self._by_sample.means
            margin = 100 * self._by_sample.margin(1 / answers, -net / answers**2)
            low, high = min(drop.low, drop.value - margin), max(drop.high, drop.value + margin)
            drop = Interval(value=drop.value, low=low, high=high)
        commonest = 100 * sum(n for _, n in self._labels.most_common(self._k)) / total
        constant = value + drop.value - commonest if commonest > 50 else None
        return Figure(value=value, drop=drop, constant_drop=constant)

    def _in_top(self, scores: Array, labels: Array) -> Array:
        own = np.take_along_axis(scores, labels[:, None], axis=1)
        # Of equal scores the first wins, as it does for the top answer.
        ahead = (scores > own) | (scores == own) & (np.arange(scores.shape[1]) < labels[:, None])
        within: Array = (ahead.sum(axis=1) < self._k) & np.isfinite(own[:, 0])
        return within
