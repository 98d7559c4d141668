"""What every task does: it sums up one output's error, and feeds the metrics that suit it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from quantbench.analysis.quality import exactly, sqnr_db
from quantbench.inputs.task import OutputSpec
from quantbench.schema.evidence import Figure
from quantbench.schema.options.metrics import Metric
from quantbench.schema.result import Check, Comparison, Interval
from quantbench_workers.arrays import Array
from quantbench_workers.data.samples import Batch
from quantbench_workers.metrics.base import Accumulator, Predictions
from quantbench_workers.metrics.sqnr import OutputNoise
from quantbench_workers.scoring.alignment import Pair
from quantbench_workers.scoring.parts import ByPosition, ruined_position

Metrics = dict[Metric, Accumulator]

_NO_VARIATION = 1e-10  # of the signal: the model itself ignores its input


class Task:
    """By itself, it takes an output for plain values."""

    judges_channels_apart = True  # False where they are all of one kind, as scores are

    def __init__(self, spec: OutputSpec, metrics: Metrics) -> None:
        """Only the main output has metrics."""
        self.spec = spec
        self.noise = OutputNoise(by_channel=self.judges_channels_apart or spec.is_guess)
        self.is_broken = self.has_numbers = False
        self.labels_unfit: str | None = None  # why they cannot judge
        self._metrics = metrics
        self._positions, self._variation = ByPosition(), _Variation()

    def add_values(self, pair: Pair) -> None:
        """All that the SQNR needs."""
        wanted, got, tokens = pair
        if wanted.dtype.kind not in ("f" if self.spec.task == "classes" else "fiub"):
            return
        counts = np.isfinite(wanted)
        if tokens is not None:
            counts &= tokens.reshape(*tokens.shape, *[1] * (wanted.ndim - 2))
        self.has_numbers = True
        if not np.isfinite(got[counts]).all():
            self.is_broken = True
            return
        if not counts.all():
            wanted, got = np.where(counts, wanted, 0), np.where(counts, got, 0)
        self.noise.add(wanted, got)

    def add(self, batch: Batch, pair: Pair, labels: Array | None) -> None:
        """After `add_values`."""
        if self.has_numbers and not self.is_broken:
            self._add_spread(pair)

    def figures(self) -> dict[Metric, Figure]:
        return {name: found for name, each in self._metrics.items() if (found := each.figure())}

    def checks(self) -> Iterator[Check]:
        """Those that follow the metric's, in the order in which they may decide."""
        yield from self._checks_of_values()
        yield from ruined_position(self.spec.name, self._positions)

    def counts(self) -> dict[str, Any]:
        """Fields of a Score, if this is the main output."""
        return {}

    def _checks_of_values(self, *, is_guard: bool = False) -> Iterator[Check]:
        if self.has_numbers:
            yield self._check("sqnr", exactly(self.noise.sqnr_db), is_guard=is_guard)
            signal, noise = self.noise.whole
            if (variation := self._variation.total()) > _NO_VARIATION * signal:
                yield self._check("variation", exactly(sqnr_db(variation, noise)), is_guard=True)

    def _check(self, measure: Comparison, value: Interval, **more: Any) -> Check:
        return Check(output=self.spec.name, measure=measure, value=value, **more)

    def _feed(self, sample: Predictions) -> None:
        for metric in self._metrics.values():
            metric.add(sample)

    def _add_spread(self, pair: Pair, *, by_position: bool = True) -> None:
        is_finite = np.isfinite(pair.wanted)
        wanted, got = (np.where(is_finite, each, 0).astype(float) for each in pair[:2])
        if pair.tokens is not None:
            wanted[~pair.tokens] = got[~pair.tokens] = 0
        self._variation.add(wanted if pair.tokens is None else wanted[pair.tokens])
        if by_position:
            self._positions.add(np.square(wanted), np.square(wanted - got))


class _Variation:
    """How far an output's rows lie from their mean: the error of a file that always gives that."""

    def __init__(self) -> None:
        self._count, self._squares = 0, 0.0
        self._sums: Array = np.zeros(0)
        self._origin: Array | None = None  # near the mean, so that the sums do not cancel

    def add(self, rows: Array) -> None:
        if not rows.size:
            return
        if self._origin is None:
            self._origin, self._sums = rows[0].copy(), np.zeros(rows.shape[1:])
        if rows.shape[1:] != self._origin.shape:
            self._squares = np.nan  # rows of several sizes have no mean
            return
        self._count += len(rows)
        self._sums = self._sums + (rows - self._origin).sum(axis=0)
        self._squares += float(np.square(rows - self._origin).sum())

    def total(self) -> float:
        if self._count < 2 or np.isnan(self._squares):
            return 0.0
        about_the_mean = self._squares - float(np.square(self._sums).sum()) / self._count
        return about_the_mean * self._count / (self._count - 1)
