"""Of each sample's nearest by fp32's embeddings, the share that the variant finds too."""

import numpy as np

from quantbench.schema.evidence import Figure
from quantbench_workers.arrays import Array
from quantbench_workers.metrics.base import (
    Accumulator,
    Means,
    Predictions,
    short_of_one,
)

NEIGHBOURS = 10
_MOST_SEARCHED = 2000  # samples among which neighbours are looked for
_MOST_SEARCHED_VALUES = 2**22


class NeighbourRecall(Accumulator):
    def __init__(self) -> None:
        self._kept: list[Array] = []  # for each sample: fp32's direction, and the variant's

    def add(self, sample: Predictions) -> None:
        pair = np.concatenate([sample.before, sample.after]).astype(np.float32)
        has_room = len(self._kept) < min(_MOST_SEARCHED, _MOST_SEARCHED_VALUES // pair.shape[1])
        if has_room and (not self._kept or self._kept[0].shape == pair.shape):
            self._kept.append(pair)

    def figure(self) -> Figure | None:
        if len(self._kept) <= 2 * NEIGHBOURS:
            return None
        wanted, got = map(_neighbours, np.stack(self._kept, axis=1))
        recalls = Means(1)
        recalls.add((wanted[:, :, None] == got[:, None]).any(axis=2).mean(axis=1))
        return short_of_one(recalls)


def _neighbours(directions: Array) -> Array:
    nearest = []
    for number, direction in enumerate(directions):
        likeness = directions @ direction
        likeness[number] = -np.inf
        nearest.append(np.argsort(-likeness, kind="stable")[:NEIGHBOURS].copy())
    return np.stack(nearest)
