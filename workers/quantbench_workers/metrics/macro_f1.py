"""F1, as the mean over the classes that occur as labels. Its interval is a paired bootstrap."""

from collections import Counter

import numpy as np

from quantbench.schema.evidence import Figure
from quantbench_workers.arrays import Array
from quantbench_workers.metrics.base import (
    Accumulator,
    Predictions,
    count_tuples,
    no_narrower_than_unseen,
)

_RESAMPLES = 400


class MacroF1(Accumulator):
    def __init__(self) -> None:
        self._cases, self._samples = Counter[tuple[int, ...]](), 0

    def add(self, sample: Predictions) -> None:
        self._cases.update(count_tuples(sample.labels, sample.before, sample.after))
        self._samples += 1

    def figure(self) -> Figure | None:
        if not self._cases:
            return None
        _, renumbered = np.unique(list(self._cases), return_inverse=True)
        labels, before, after = renumbered.reshape(-1, 3).T
        counts, classes = np.array(list(self._cases.values())), renumbered.max() + 1

        def f1(given: Array, weights: Array) -> float:
            hits = np.bincount(labels, weights * (labels == given), classes)
            true, claimed = (np.bincount(each, weights, classes) for each in (labels, given))
            return float(200 * np.mean(hits[true > 0] / (true + claimed)[true > 0]))

        # As many draws as samples, since the answers within one sample are not independent.
        rng, draws = np.random.default_rng(0), self._samples
        resampled = (rng.multinomial(draws, counts / counts.sum()) for _ in range(_RESAMPLES))
        low, high = np.percentile([f1(before, x) - f1(after, x) for x in resampled], [2.5, 97.5])
        was, value = f1(before, counts), f1(after, counts)
        by_label = np.bincount(labels, counts)
        constant = was - f1(np.full_like(labels, by_label.argmax()), counts)
        return Figure(
            value=value,
            drop=no_narrower_than_unseen(was - value, low, high, draws),
            constant_drop=constant if 2 * by_label.max() > counts.sum() else None,
        )
