"""The error of a regression, and the likeness of embeddings."""

import math

import numpy as np

from quantbench.analysis.quality import Z_95
from quantbench.schema.evidence import Figure
from quantbench.schema.result import Interval, Metric
from quantbench_workers.arrays import Array
from quantbench_workers.data.samples import Batch

NEIGHBOURS = 10
_MOST_SEARCHED = 2000  # samples among which neighbours are looked for
_MOST_SEARCHED_VALUES = 2**22
_ANY_GROWTH = 1e6  # percent; it stands for infinity, which JSON lacks


class _Means:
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


class RegressionAccumulator:
    def __init__(self) -> None:
        self._errors: dict[Metric, _Means] = {"rmse": _Means(2), "mae": _Means(2)}

    def add(self, batch: Batch, reference: Array, output: Array) -> bool:
        labels = batch.labels
        if labels is None or not labels.size == reference.size == output.size:
            return False
        misses = [
            np.abs(x.ravel() - labels.ravel()).reshape(batch.size, -1) for x in (reference, output)
        ]
        self._errors["rmse"].add(*(np.square(each, dtype=float).mean(axis=1) for each in misses))
        self._errors["mae"].add(*(each.mean(axis=1) for each in misses))
        return True

    def figures(self) -> dict[Metric, Figure]:
        return {
            name: _growth(errors, power=0.5 if name == "rmse" else 1)
            for name, errors in self._errors.items()
            if errors.count
        }


def _growth(errors: _Means, power: float) -> Figure:
    """By how many percent the variant's error exceeds fp32's, with the delta method's interval."""
    before, after = errors.means
    if not before:
        growths = [_ANY_GROWTH if after else 0] * 3
    else:
        ratio = after / before
        margin = errors.margin(-ratio / before, 1 / before)
        ratios = ratio, max(ratio - margin, 0), ratio + margin
        growths = [min(100 * (each**power - 1), _ANY_GROWTH) for each in ratios]
    return Figure(
        value=after**power, drop=Interval(value=growths[0], low=growths[1], high=growths[2])
    )


class EmbeddingAccumulator:
    def __init__(self) -> None:
        self._cosines = _Means(1)
        self._kept: list[Array] = []  # for each sample: fp32's direction, and the variant's

    def add(self, batch: Batch, reference: Array, output: Array) -> bool:
        if (
            reference.dtype.kind != "f"
            or reference.shape != output.shape
            or reference.size % batch.size
        ):
            return False
        pairs = np.nan_to_num(np.stack([reference, output]).astype(float)).reshape(
            2, batch.size, -1
        )
        pairs /= np.maximum(np.linalg.norm(pairs, axis=2, keepdims=True), 1e-30)
        self._cosines.add(
            np.where((pairs[0] == pairs[1]).all(axis=1), 1, pairs.prod(axis=0).sum(axis=1))
        )
        room = min(_MOST_SEARCHED, _MOST_SEARCHED_VALUES // pairs.shape[2]) - len(self._kept)
        if not self._kept or self._kept[0].shape[1] == pairs.shape[2]:
            self._kept += list(pairs.astype(np.float32).transpose(1, 0, 2)[: max(room, 0)])
        return True

    def figures(self) -> dict[Metric, Figure]:
        figures: dict[Metric, Figure] = (
            {"cosine": _short_of_one(self._cosines)} if self._cosines.count else {}
        )
        if len(self._kept) > 2 * NEIGHBOURS:
            wanted, got = (_neighbours(np.stack([x[side] for x in self._kept])) for side in (0, 1))
            recalls = _Means(1)
            recalls.add((wanted[:, :, None] == got[:, None]).any(axis=2).mean(axis=1))
            figures["recall"] = _short_of_one(recalls)
        return figures


def _neighbours(directions: Array) -> Array:
    nearest = []
    for number, direction in enumerate(directions):
        likeness = directions @ direction
        likeness[number] = -np.inf
        nearest.append(np.argsort(-likeness, kind="stable")[:NEIGHBOURS].copy())
    return np.stack(nearest)


def _short_of_one(shares: _Means) -> Figure:
    value, margin = 100 * min(float(shares.means[0]), 1), 100 * shares.margin(1)
    drop = 100 - value
    return Figure(
        value=value, drop=Interval(value=drop, low=max(drop - margin, 0), high=drop + margin)
    )
