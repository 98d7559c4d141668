"""Outputs that are numbers with a meaning: predicted quantities, and embeddings."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from quantbench.analysis.quality import exactly
from quantbench.inputs.task import OutputSpec
from quantbench.schema.result import Check
from quantbench_workers.arrays import Array
from quantbench_workers.data.samples import Batch
from quantbench_workers.metrics.base import Means, Predictions
from quantbench_workers.scoring.alignment import Pair
from quantbench_workers.scoring.task import Metrics, Task

_LEAST_EXPLAINED = 0.1  # of the labels' variance, by fp32
_FEWEST_TO_TELL = 5


class Regression(Task):
    def __init__(self, spec: OutputSpec, metrics: Metrics) -> None:
        super().__init__(spec, metrics)
        self._fit = Means(3)  # of the labels, their squares, and fp32's squared errors

    def add(self, batch: Batch, pair: Pair, labels: Array | None) -> None:
        super().add(batch, pair, labels)
        if labels is None:
            return
        if labels.size != pair.wanted.size:
            self.labels_unfit = (
                f"a sample has {labels[0].size} of them for {pair.wanted[0].size} outputs"
            )
            return
        known = np.isfinite(labels.reshape(pair.wanted.shape).astype(float))
        if pair.tokens is not None:
            known[~pair.tokens] = False
        rows = (each.reshape(batch.size, -1) for each in (known, *pair[:2], labels))
        for counts, *arrays in zip(*rows, strict=True):
            if counts.any():
                before, after, truth = (each[counts].astype(float) for each in arrays)
                self._feed(Predictions(before, after, truth))
                self._fit.add(truth, np.square(truth), np.square(before - truth))

    def counts(self) -> dict[str, Any]:
        if self._fit.count >= _FEWEST_TO_TELL:
            mean, squares, error = self._fit.means
            if 0 < (1 - _LEAST_EXPLAINED) * (variance := squares - mean**2) < error:
                self.labels_unfit = (
                    f"fp32's RMSE is {error**0.5:.3g}, and always giving their mean would have "
                    f"{variance**0.5:.3g}"
                )
        return {}

    def checks(self) -> Iterator[Check]:
        yield from super().checks()
        if self.noise.worst() != self.noise.whole:  # the large ones would hide it in the error
            value, part = exactly(self.noise.sqnr_db), "one kind of channel"
            yield self._check("part-sqnr", value, is_guard=True, part=part)


class Embedding(Task):
    judges_channels_apart = False

    def add(self, batch: Batch, pair: Pair, labels: Array | None) -> None:
        super().add(batch, pair, labels)
        if pair.wanted.size and not pair.wanted.size % batch.size:
            both = np.nan_to_num(np.stack(pair[:2]).astype(float)).reshape(2, batch.size, 1, -1)
            both /= np.maximum(np.linalg.norm(both, axis=3, keepdims=True), 1e-30)
            for before, after in zip(*both, strict=True):
                self._feed(Predictions(before, after, labels=before))
