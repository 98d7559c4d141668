"""Samples in the batches, the order and the views in which fitting takes them."""

from contextlib import suppress
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from quantbench.errors import Unsupported
from quantbench_workers.arrays import Array, Tensors
from quantbench_workers.compress.calibration.activation_cache import ActivationCache, MemoryBudget
from quantbench_workers.compress.calibration.augment import holds_pictures, new_views
from quantbench_workers.data.samples import Samples
from quantbench_workers.runtimes.onnxruntime.session import Session


class TrainingBatch(NamedTuple):
    feeds: Tensors
    labels: Array | None


def most_at_once(session: Session, samples: Samples, wanted: int) -> int:
    """How many samples to put into one call: `wanted`, if the model takes that and answers each."""
    natural = samples.binding.natural_batch
    stacks = set(samples.binding.batch_axes.values()) == {0}
    if samples.binding.fixed_batch or not stacks or min(wanted, samples.count) == 1:
        return natural
    batches = [batch.feeds for batch in islice(samples.batches(), 2)]
    with suppress(Unsupported, ValueError):
        together = session.run(_joined(batches))
        apart = _joined([session.run(feeds) for feeds in batches])
        if all(together[name].shape == apart[name].shape for name in apart):
            return wanted
    return natural


class TrainingBatches:
    """They never end. The first round shows the samples as they are; later ones, new views."""

    def __init__(
        self, samples: Samples, at_once: int, memory: MemoryBudget, *, seed: int, augment: bool
    ) -> None:
        self._inputs = {each.name: ActivationCache(memory) for each in samples.model.inputs}
        self._labels: list[Array | None] = []
        are_classes = samples.task_spec.task == "classes" and not samples.source.plan.decoding
        for batch in samples.batches():
            self._labels.append(batch.labels if are_classes and not batch.filled_to else None)
            for name, cached in self._inputs.items():
                cached.append(batch.feeds[name])
        self._seed, count = seed, len(self._labels)
        self._per_call = at_once // samples.binding.natural_batch
        self._order = cache(lambda round: np.random.default_rng([seed, round]).permutation(count))
        # Of the calls of one round, in batches of the model's own size.
        self.sizes = [min(self._per_call, count - x) for x in range(0, count, self._per_call)]
        self.per_round = len(self.sizes)
        self.has_views = augment and bool(count) and holds_pictures(self._row(0))

    def __getitem__(self, number: int) -> TrainingBatch:
        """Always the same for one number, so that work can resume anywhere."""
        round, place = divmod(number, self.per_round)
        rows = self._order(round)[place * self._per_call :][: self._per_call]
        feeds = _joined([self._row(row) for row in rows])
        if round and self.has_views:  # a label may not hold for a mirrored or cut image
            rng = np.random.default_rng([self._seed, round, place])
            others = _joined([self._row(x) for x in rng.choice(len(self._labels), len(rows))])
            return TrainingBatch(new_views(feeds, others, rng), None)
        labels = [each for row in rows if (each := self._labels[row]) is not None]
        are_alike = len(labels) == len(rows) and len({each.shape for each in labels}) == 1
        return TrainingBatch(feeds, np.concatenate(labels) if are_alike else None)

    def _row(self, row: int) -> Tensors:
        return {name: cached[row] for name, cached in self._inputs.items()}


def _joined(calls: list[Tensors]) -> Tensors:
    if len(calls) == 1:
        return calls[0]
    return {name: _stacked([each[name] for each in calls]) for name in calls[0]}


def _stacked(arrays: list[Array]) -> Array:
    """Zeros fill up shorter samples. Teacher and student see the same, so any filling is fair."""
    largest = np.max([each.shape[1:] for each in arrays], axis=0)
    gaps = ([(0, 0), *((0, gap) for gap in largest - each.shape[1:])] for each in arrays)
    return np.concatenate(
        [np.pad(x, gap) if np.any(gap) else x for x, gap in zip(arrays, gaps, strict=True)]
    )
