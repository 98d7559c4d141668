"""nDCG and the reciprocal rank, in the first ten. A query with nothing relevant does not count."""

import numpy as np

from quantbench_workers.arrays import Array
from quantbench_workers.metrics.counted.base import Ratio

_RANKS = 10
_DISCOUNTS = 1 / np.log2(np.arange(_RANKS) + 2)


class Ndcg(Ratio[Array]):
    """The gain is the relevance itself, as in trec_eval. Passages that tie share their gains."""

    def fraction(self, prediction: Array, labels: Array) -> tuple[float, float]:
        if not (best := _discounted(np.sort(labels)[::-1])):
            return 0, 0
        _, places, ties = np.unique(-prediction, return_inverse=True, return_counts=True)
        return _discounted(np.repeat(np.bincount(places, labels) / ties, ties)) / best, 1


class ReciprocalRank(Ratio[Array]):
    """A tie counts against the relevant passage, so that the table's order earns nothing."""

    def fraction(self, prediction: Array, labels: Array) -> tuple[float, float]:
        if not labels.any():
            return 0, 0
        rank = 1 + int((prediction[labels <= 0] >= prediction[labels > 0].max()).sum())
        return (rank <= _RANKS) / rank, 1


def _discounted(gains: Array) -> float:
    return float(gains[:_RANKS] @ _DISCOUNTS[: len(gains)])
