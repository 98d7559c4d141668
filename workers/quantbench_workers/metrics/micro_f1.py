"""F1 of all the labels of all samples together, where a sample may have several."""

import numpy as np

from quantbench.schema.evidence import Figure
from quantbench_workers.arrays import Array
from quantbench_workers.metrics.base import (
    Accumulator,
    Means,
    Predictions,
    no_narrower_than_unseen,
)


class MicroF1(Accumulator):
    def __init__(self) -> None:
        self._sums = Means(4)  # twice the hits, and the labels plus the claims: fp32's, then ours
        self._positives: Array = np.zeros(1)
        self._answers = 0

    def add(self, sample: Predictions) -> None:
        labels = sample.labels
        sums = [
            (2 * (given & labels).sum(), given.sum() + labels.sum())
            for given in (sample.before, sample.after)
        ]
        self._sums.add(*np.reshape(sums, (4, 1)))
        self._positives = self._positives + labels.sum(axis=0)
        self._answers += len(labels)

    def figure(self) -> Figure | None:
        if not self._positives.any():
            return None
        old_hits, old_all, hits, all_ = self._sums.means
        was, value = 100 * old_hits / old_all, 100 * hits / all_
        # The delta method.
        margin = self._sums.margin(100 / old_all, -was / old_all, -100 / all_, value / all_)
        drop = was - value
        return Figure(
            value=value,
            drop=no_narrower_than_unseen(
                drop, drop - margin, drop + margin, int(self._positives.sum())
            ),
            constant_drop=was - best_constant_f1(self._positives, self._answers),
        )


def best_constant_f1(positives: Array, answers: int) -> float:
    """Of a file that always claims the commonest few labels."""
    hits = np.cumsum(np.sort(positives)[::-1])
    return float(np.max(200 * hits / (hits[-1] + answers * np.arange(1, len(hits) + 1))))
