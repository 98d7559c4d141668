"""Intersection over union of all images' pixels, as the mean over the classes that occur."""

import numpy as np

from quantbench_workers.arrays import Array
from quantbench_workers.metrics.counted.base import Tally

_SPECK = 0.01  # of the pixels outside the largest class


class MeanIou(Tally[Array]):
    def __init__(self) -> None:
        super().__init__()
        self._rows: list[Array] = []  # of a sample, a class, its intersection and its union

    def weighted(self, weights: Array) -> float | None:
        self._rows = [np.concatenate(self._rows)]
        samples, classes, *counts = self._rows[0].T
        shared, union = (np.bincount(classes, weights[samples] * each) for each in counts)
        if not union.any():
            return None
        counted = self._counted(union)
        return float(100 * np.mean(shared[counted] / union[counted]))

    def _counted(self, union: Array) -> Array:
        return union > 0

    def _count(self, prediction: Array, labels: Array) -> None:
        counts = labels >= 0
        given, truth = np.broadcast_to(prediction, labels.shape)[counts].clip(0), labels[counts]
        size = max(given.max(initial=0), truth.max(initial=0)) + 1
        shared = np.bincount(truth[given == truth], minlength=size)
        union = np.bincount(truth, minlength=size) + np.bincount(given, minlength=size) - shared
        present = np.flatnonzero(union)
        columns = np.full_like(present, self.samples), present, shared[present], union[present]
        self._rows.append(np.stack(columns, axis=1))


class MeanIouWithoutSpecks(MeanIou):
    """Against fp32, whose few stray pixels of some class no sound variant would repeat."""

    def _counted(self, union: Array) -> Array:
        return np.array(union > _SPECK * (union.sum() - union.max()))
