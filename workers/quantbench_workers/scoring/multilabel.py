"""An output with a yes or a no for each class, of which any number may hold."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from quantbench.analysis.quality import exactly, share_interval
from quantbench.inputs.task import OutputSpec
from quantbench.schema.result import Check
from quantbench.schema.samples import ChangeCount
from quantbench_workers.arrays import Array
from quantbench_workers.data.samples import Batch
from quantbench_workers.metrics.base import Predictions
from quantbench_workers.metrics.micro_f1 import best_constant_f1
from quantbench_workers.scoring.alignment import Pair
from quantbench_workers.scoring.parts import lost_part
from quantbench_workers.scoring.task import Metrics, Task

_LEAST_CORRELATION = 0.1  # of fp32's answers with the labels


class MultiLabel(Task):
    judges_channels_apart = False

    def __init__(self, spec: OutputSpec, metrics: Metrics) -> None:
        super().__init__(spec, metrics)
        self._samples = 0
        # By class, the answers that are yes in both, only in the first, only in the second, and in
        # neither: for fp32 with the variant, and for fp32 with the labels.
        self._with_variant: Array = np.zeros((4, 1))
        self._with_labels: Array = np.zeros((4, 1))

    def add(self, batch: Batch, pair: Pair, labels: Array | None) -> None:
        super().add(batch, pair, labels)
        if labels is not None and labels.size != pair.wanted.size:
            self.labels_unfit = (
                f"a sample has {labels[0].size:,} of them for {pair.wanted[0].size:,} scores"
            )
            labels = None
        self._samples += batch.size
        for row in range(len(pair.wanted)):
            before, after = (
                self._by_class(x > (self.spec.threshold or 0), pair, row) for x in pair[:2]
            )
            self._with_variant = self._with_variant + _cases(before, after)
            if labels is not None:
                truth = self._by_class(labels.reshape(pair.wanted.shape) > 0, pair, row)
                self._with_labels = self._with_labels + _cases(before, truth)
                self._feed(Predictions(before, after, truth))

    def counts(self) -> dict[str, Any]:
        both, first, second, neither = self._with_labels
        # Matthews' correlation, within each class so that knowing the common ones earns nothing.
        spread = np.sqrt((both + first) * (both + second) * (neither + first) * (neither + second))
        if (
            first.sum() + second.sum()
            and (both * neither - first * second).sum() <= _LEAST_CORRELATION * spread.sum()
        ):
            self.labels_unfit = "fp32's predictions hardly depend on them"
        # What neither predicts is left out, since the many absent labels would flatter.
        kept, lost, added, _ = map(int, self._with_variant.sum(axis=1))
        changes = ChangeCount(changed=lost + added, total=kept + lost + added, noun="label")
        return {"change_count": changes if changes.total else None}

    def checks(self) -> Iterator[Check]:
        both, lost, added, neither = self._with_variant
        given, answers = both + lost, int(self._with_variant[:, 0].sum())
        if given.any():
            f1 = 2 * both.sum() / (2 * both + lost + added).sum()
            constant = best_constant_f1(given, answers)
            yield self._check("agreement", share_interval(f1, self._samples), constant=constant)
        if varies := ((given > 0) & (given < answers)).any():
            rare = np.where(2 * given > answers, neither, both)  # both gave the less usual answer
            total = rare + lost + added
            share = share_interval(rare.sum() / total.sum(), min(int(total.sum()), self._samples))
            yield self._check("rare-agreement", share)
            if np.isin(both + added, (0, answers)).all():
                yield self._check("constant", exactly(0), is_guard=True)
            names = [f"class {number}" for number in range(len(rare))]
            yield from lost_part(
                self.spec.name, names, rare, total, np.full(len(rare), self._samples)
            )
        if not varies or self.spec.is_guess:
            yield from self._checks_of_values(is_guard=self.spec.is_guess)

    def _by_class(self, answers: Array, pair: Pair, row: int) -> Array:
        """Of one sample: a row for each token or pixel that counts, or the only one."""
        axis = self.spec.axis if self.spec.axis is not None else -1
        is_one_map = answers.ndim < 2 or (
            answers.ndim > 2 and 1 in (answers.shape[1], answers.shape[-1])
        )
        moved = answers[..., None] if is_one_map else np.moveaxis(answers, axis, -1)
        own = moved[row] if pair.tokens is None or moved.ndim < 3 else moved[row][pair.tokens[row]]
        return np.reshape(own, (-1, moved.shape[-1]))


def _cases(first: Array, second: Array) -> Array:
    return np.stack([(a & b).sum(axis=0) for a in (first, ~first) for b in (second, ~second)])
