"""COCO's mean average precision, over its classes and over overlaps of 0.5 to 0.95."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from quantbench.portable.outputs.boxes import Boxes, overlaps
from quantbench_workers.arrays import Array
from quantbench_workers.metrics.counted.base import Tally

_OVERLAPS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_MOST_BOXES = 100  # of one class in one image
_WRONG, _RIGHT, _IN_A_CROWD = 0, 1, 2
_BOX = np.dtype([("sample", np.int32), ("score", float), ("outcomes", np.int8, len(_OVERLAPS))])


class _Ranked(NamedTuple):
    """The boxes of one class, the best first."""

    samples: Array
    right: list[Array]  # for each overlap: their places
    ignored: list[Array]


class MeanAveragePrecision(Tally[Boxes]):
    def __init__(self) -> None:
        super().__init__()
        # By class: each predicted box, and for each labelled one its sample.
        self._given = defaultdict[int, bytearray](bytearray)
        self._objects = defaultdict[int, list[int]](list)
        self._ranked: dict[int, _Ranked] = {}

    @property
    def answers(self) -> int:
        return sum(map(len, self._objects.values()))

    def weighted(self, weights: Array) -> float | None:
        self._ranked = self._ranked or {x: _ranked(self._given[x]) for x in self._objects}
        precisions = [
            _average_precision(self._ranked[number], weights, objects)
            for number, samples in self._objects.items()
            if (objects := weights[samples].sum())
        ]
        return float(100 * np.mean(precisions)) if precisions else None

    def _count(self, prediction: Boxes, labels: Boxes) -> None:
        self._ranked = {}
        for number in labels.classes[~labels.crowds].tolist():
            self._objects[number].append(self.samples)
        prediction = prediction.only(np.argsort(-prediction.scores, kind="stable"))
        for number in np.unique(prediction.classes).tolist():
            given = prediction.only(np.flatnonzero(prediction.classes == number)[:_MOST_BOXES])
            rows = np.zeros(len(given.scores), _BOX)
            rows["sample"], rows["score"] = self.samples, given.scores
            rows["outcomes"] = _outcomes(given, labels.only(labels.classes == number))
            self._given[number] += rows.tobytes()


def _outcomes(given: Boxes, labels: Boxes) -> Array:
    """Each box in turn takes the free object that it overlaps most."""
    outcomes = np.full((len(given.scores), len(_OVERLAPS)), _WRONG)
    if not len(labels.classes):
        return outcomes
    shares = overlaps(given.corners, labels.corners, labels.crowds)
    is_free = np.tile(~labels.crowds, (len(_OVERLAPS), 1))
    for place in np.flatnonzero(shares.max(1) >= _OVERLAPS[0]):
        is_near = shares[place] >= _OVERLAPS[:, None]
        is_right = (is_near & is_free).any(1)
        is_free[is_right, (shares[place] * is_free).argmax(1)[is_right]] = False
        outcomes[place] = np.where(is_right, _RIGHT, _IN_A_CROWD * (is_near & labels.crowds).any(1))
    return outcomes


def _ranked(stored: bytearray) -> _Ranked:
    rows = np.frombuffer(bytes(stored), _BOX)
    rows = rows[np.argsort(-rows["score"], kind="stable")]
    places = (
        [np.flatnonzero(x == kind) for x in rows["outcomes"].T] for kind in (_RIGHT, _IN_A_CROWD)
    )
    return _Ranked(rows["sample"], *places)


def _average_precision(boxes: _Ranked, weights: Array, objects: float) -> float:
    """Precision peaks only at a right box, so only those are visited."""
    own = weights[boxes.samples]
    so_far, total = own.cumsum(), 0.0
    for right, ignored in zip(boxes.right, boxes.ignored, strict=True):
        if not right.size:
            break
        found, claimed = own[right].cumsum(), so_far[right]
        if ignored.size:
            claimed = claimed - np.append(0, own[ignored].cumsum())[np.searchsorted(ignored, right)]
        best_later = np.maximum.accumulate((found / np.maximum(claimed, 1))[::-1])[::-1]
        reached = np.searchsorted(found / objects, _RECALLS)
        total += best_later[reached[reached < len(right)]].sum()
    return total / len(_RECALLS) / len(_OVERLAPS)
