"""An output that gives one class for each sample, token or pixel: as scores, a number or a name."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from quantbench.analysis.quality import exactly, share_interval
from quantbench.inputs.labels import plain_name
from quantbench.inputs.task import OutputSpec
from quantbench.schema.result import Check
from quantbench.schema.samples import Change, ChangeCount
from quantbench_workers.arrays import Array
from quantbench_workers.data.samples import Batch
from quantbench_workers.metrics.base import Predictions, count_tuples
from quantbench_workers.scoring.alignment import Pair
from quantbench_workers.scoring.label_fit import better_numbering, why_labels_fail
from quantbench_workers.scoring.parts import ByPosition, lost_part
from quantbench_workers.scoring.task import Metrics, Task

MOST_CHANGES = 24
_USUAL_VOID = 255  # for pixels, where the model gives class numbers and not their count


class Classes(Task):
    judges_channels_apart = False

    def __init__(
        self, spec: OutputSpec, metrics: Metrics, *, names: Sequence[str], void_label: int | None
    ) -> None:
        super().__init__(spec, metrics)
        self._names, self._void_label = list(names), void_label
        self._numbers = {plain_name(name): number for number, name in enumerate(names)}
        self._pairs = Counter[tuple[int, ...]]()  # fp32's answer, and the variant's
        self._cases = Counter[tuple[int, ...]]()  # the label, and then those two
        self._samples_with, self._by_position = Counter[int](), ByPosition()
        self._changed: list[Change] = []
        self._samples = self._classes = self._void = 0
        self._ranked = self._still_ranked = 0  # classes among fp32's best few, and the variant's

    def add(self, batch: Batch, pair: Pair, labels: Array | None) -> None:
        if self.has_numbers and not self.is_broken and self._may_need_values():
            self._add_spread(pair, by_position=self.spec.is_guess)
        if self.spec.is_ranking and pair.wanted.dtype.kind != "f":
            self._ranked += pair.wanted.size
            self._still_ranked += sum(map(np.sum, map(np.isin, pair.wanted, pair.got)))
            pair = Pair(pair.wanted[:, :1], pair.got[:, :1])
        scores = self._scores(pair)
        if (answers := self._answers(pair, scores)) is None:
            return
        wanted, got = answers
        counts = np.ones(wanted.shape, bool)
        if pair.tokens is not None and pair.tokens.shape == wanted.shape[:2]:
            counts[~pair.tokens] = False
        if labels is not None and (labels := self._numbered(labels, wanted, scores)) is not None:
            self._void += int((counts & (labels < 0)).sum())
            if wanted.size > batch.size:  # what has no label in an image or a text is no answer
                counts &= labels >= 0
        self._samples += batch.size
        self._pairs.update(count_tuples(wanted[counts], got[counts]) if counts.any() else ())
        self._by_position.add(counts & (wanted == got), counts)
        if wanted.size == batch.size:
            self._note_changes(batch, labels, wanted.ravel(), got.ravel())
        for row in range(len(wanted)):
            self._samples_with.update(set(np.unique(wanted[row][counts[row]]).tolist()))
            if labels is not None and (known := counts[row] & (labels[row] >= 0)).any():
                before, after, truth = (each[row][known] for each in (wanted, got, labels))
                own = scores and (scores[0][row][known], scores[1][row][known])
                self._feed(Predictions(before, after, truth, own))
                self._cases.update(count_tuples(truth, before, after))

    def counts(self) -> dict[str, Any]:
        cases = Counter[tuple[bool, bool]]()  # whether fp32 was right, and the variant
        confusion = Counter[tuple[int, int]]()
        for (label, before, after), count in self._cases.items():
            cases[before == label, after == label] += count
            confusion[label, before] += count
        if confusion:
            self.labels_unfit = why_labels_fail(confusion, self._classes)
        total = self._pairs.total()
        agreed = sum(n for (before, after), n in self._pairs.items() if before == after)
        changes = ChangeCount(changed=total - agreed, total=total, noun="prediction")
        return {
            "answers": total,
            "agreed": agreed,
            "change_count": changes if total else None,
            "labelled": cases.total(),
            "correct": cases[True, True] + cases[False, True],
            "lost": cases[True, False],
            "gained": cases[False, True],
            "classes": self._classes,
            "changed": tuple(self._changed),
            "void_labels": self._void,
            "labels_hint": better_numbering(confusion, self._name) if confusion else None,
        }

    def checks(self) -> Iterator[Check]:
        if not (total := self._pairs.total()):
            yield from super().checks()
            return
        given, claimed, kept = Counter[int](), Counter[int](), Counter[int]()
        for (before, after), count in self._pairs.items():
            given[before] += count
            claimed[after] += count
            kept[before] += count * (before == after)
        [(commonest, most)] = given.most_common(1)
        agreement = share_interval(kept.total() / total, self._samples)
        yield self._check(
            "agreement", agreement, constant=100 * most / total if 2 * most > total else None
        )
        if len(given) > 1:
            rare = total - kept[commonest]
            share = (kept.total() - kept[commonest]) / rare
            yield self._check(
                "rare-agreement",
                share_interval(share, min(rare, self._samples)),
                part=self._name(commonest),
            )
            if len(claimed) == 1:
                yield self._check("constant", exactly(0), is_guard=True)
        if len(given) == 1 or self.spec.is_guess:
            yield from self._checks_of_values(is_guard=self.spec.is_guess)
        yield from self._lost_parts(given, kept)
        if self._ranked:
            kept_share = exactly(100 * self._still_ranked / self._ranked)
            yield self._check("part-agreement", kept_share, part="the top k", is_guard=True)

    def _lost_parts(self, given: Counter[int], kept: Counter[int]) -> Iterator[Check]:
        for (label, before, after), count in self._cases.items():
            kept[before] += count * (before != after == label)  # to correct fp32 is no loss
        names = [f"class {self._name(each)}" for each in given]
        columns = (
            np.array([tally[each] for each in given]) for tally in (kept, given, self._samples_with)
        )
        yield from lost_part(self.spec.name, names, *columns)
        for axis, (same, count) in self._by_position.axes.items():
            names = [self._by_position.name(axis, index) for index in range(len(same))]
            yield from lost_part(
                self.spec.name, names, same, count, np.full(len(same), self._samples)
            )
        if self.spec.is_guess:
            yield from (each for each in super().checks() if each.measure == "part-sqnr")

    def _may_need_values(self) -> bool:
        """Once fp32 has given two classes, its answers can judge."""
        return self.spec.is_guess or len(self._samples_with) < 2

    def _scores(self, pair: Pair) -> tuple[Array, Array] | None:
        """With the classes last, and none where only padding could be picked."""
        wanted, got, tokens = pair
        if wanted.dtype.kind != "f" or self.spec.threshold is not None or wanted.ndim < 2:
            return None
        axis = self.spec.axis if self.spec.axis is not None else -1 if wanted.ndim <= 3 else 1
        if wanted.shape[axis] < 2 or not wanted.size:
            return None
        if tokens is not None and wanted.ndim == 2:  # it picks a token
            wanted, got = np.where(tokens, wanted, -np.inf), np.where(tokens, got, -np.inf)
        self._classes = max(self._classes, wanted.shape[axis])
        if wanted.ndim == 2:
            return wanted[:, None], got[:, None]
        return np.moveaxis(wanted, axis, -1), np.moveaxis(got, axis, -1)

    def _answers(self, pair: Pair, scores: tuple[Array, Array] | None) -> list[Array] | None:
        """Class numbers, with at least two axes. -1 where there is none."""
        if scores:
            both = [np.where(np.isnan(each).any(-1), -1, each.argmax(-1)) for each in scores]
        elif pair.wanted.dtype.kind in "OUS":
            both = [np.vectorize(self._number_of, [int])(each.astype(str)) for each in pair[:2]]
        elif pair.wanted.dtype.kind != "f":
            both = [each.astype(np.int64) for each in pair[:2]]
        elif (threshold := self.spec.threshold) is not None:
            both, self._classes = [np.where(np.isnan(x), -1, x > threshold) for x in pair[:2]], 2
        else:
            return None
        return [each if each.ndim > 1 else each[:, None] for each in both]

    def _numbered(
        self, labels: Array, wanted: Array, scores: tuple[Array, Array] | None
    ) -> Array | None:
        """In the answers' shape, with -1 for those that do not count."""
        if (
            scores
            and labels.size == scores[0].size != wanted.size
            and set(np.unique(labels)) <= {0, 1}
        ):
            axis = self.spec.axis if self.spec.axis and labels.ndim == scores[0].ndim else -1
            labels = np.where(labels.sum(axis) == 1, labels.argmax(axis), -1)
        if labels.size != wanted.size:
            self.labels_unfit = (
                f"a sample has {labels[0].size:,} of them, and '{self.spec.name}' gives "
                f"{wanted.size // len(labels):,} predictions for it"
            )
            return None
        labels = labels.reshape(wanted.shape).astype(np.int64)
        is_void = (labels < 0) | (labels == self._void_label)
        if self._classes:
            is_void |= labels >= self._classes
        elif wanted.ndim > 2:
            is_void |= labels == _USUAL_VOID
        return np.where(is_void, -1, labels)

    def _number_of(self, name: str) -> int:
        if not self._names and name.isdecimal():  # and so are the labels, if there are any
            return int(name)
        if (key := plain_name(name)) not in self._numbers:
            self._numbers[key] = len(self._names)
            self._names.append(name)
        return self._numbers[key]

    def _name(self, number: int) -> str:
        return f"'{self._names[number]:.60}'" if 0 <= number < len(self._names) else str(number)

    def _note_changes(self, batch: Batch, labels: Array | None, wanted: Array, got: Array) -> None:
        room = MOST_CHANGES - len(self._changed) if batch.rows else 0
        for index in np.flatnonzero(wanted != got)[:room]:
            label = None if labels is None or labels.flat[index] < 0 else int(labels.flat[index])
            self._changed.append(
                Change(
                    sample=batch.rows[index], label=label, before=wanted[index], after=got[index]
                )
            )
