"""Agreement, top-1, top-5 and F1."""

from collections import Counter

import numpy as np

from quantbench.analysis.quality import paired_drop
from quantbench.schema.evidence import Figure
from quantbench.schema.result import Change, Interval, Metric
from quantbench_workers.arrays import Array
from quantbench_workers.data.samples import Batch

MOST_CHANGES = 24
_TOP = 5
_RESAMPLES = 400


class ClassAccumulator:
    def __init__(self, threshold: float | None) -> None:
        self._threshold = threshold
        self.counts: Counter[str] = Counter()  # named as in a Score
        self.changed: list[Change] = []
        self._top: Counter[tuple[bool, bool]] = Counter()  # whether fp32 had it, and the variant
        self._cases: Counter[tuple[int, int, int]] = (
            Counter()
        )  # label, fp32's answer, the variant's

    def add(self, batch: Batch, reference: Array, output: Array) -> bool:
        """Give whether the output can be read as classes."""
        if (wanted := answers(reference, self._threshold)) is None:
            return False
        is_comparable = output.shape == reference.shape
        got = answers(output, self._threshold) if is_comparable else None
        got = np.full(wanted.shape, -1) if got is None else got
        self.counts.update(answers=wanted.size, agreed=int((wanted == got).sum()))
        if wanted.dtype.kind not in "iub":
            return True
        labels = _class_numbers(batch, reference, wanted)
        if wanted.size == len(batch.rows):
            self._note_changes(batch, labels, wanted.ravel(), got.ravel())
        if labels is not None:
            known = labels >= 0  # a negative label marks an answer that does not count
            self._count(labels[known], wanted.ravel()[known], got.ravel()[known])
            classes = 2 if self._threshold is not None else reference.size // wanted.size
            self.counts["classes"] = classes if classes > 1 else 0
            if classes > _TOP and is_comparable:
                pair = (_in_top(each, labels)[known] for each in (reference, output))
                self._top.update(zip(*(each.tolist() for each in pair), strict=True))
        return True

    def figures(self) -> dict[Metric, Figure]:
        figures: dict[Metric, Figure] = {}
        if total := self._top.total():
            lost, gained = self._top[True, False], self._top[False, True]
            value = 100 * (self._top[True, True] + gained) / total
            figures["top5"] = Figure(value=value, drop=paired_drop(lost, gained, total))
        if self._cases:
            figures["f1"] = _f1(self._cases, self.counts["samples"])
        return figures

    def _count(self, labels: Array, wanted: Array, got: Array) -> None:
        was_right, is_right = wanted == labels, got == labels
        self.counts.update(
            labelled=len(labels),
            correct=int(is_right.sum()),
            lost=int((was_right & ~is_right).sum()),
            gained=int((is_right & ~was_right).sum()),
        )
        cases, counts = np.unique(
            np.stack([labels, wanted, got]).astype(int), axis=1, return_counts=True
        )
        self._cases.update(dict(zip(map(tuple, cases.T.tolist()), counts.tolist(), strict=True)))

    def _note_changes(self, batch: Batch, labels: Array | None, wanted: Array, got: Array) -> None:
        for index in np.flatnonzero(wanted != got)[: MOST_CHANGES - len(self.changed)]:
            label = None if labels is None or labels[index] < 0 else int(labels[index])
            self.changed.append(
                Change(
                    sample=batch.rows[index], label=label, before=wanted[index], after=got[index]
                )
            )


def answers(output: Array, threshold: float | None = None) -> Array | None:
    """Read an output as classes: itself if it is not a float, or else its highest scores."""
    if output.dtype.kind != "f":
        return output
    if threshold is not None:
        return np.where(np.isnan(output), -1, output > threshold)
    if output.ndim < 2 or not output.size or output.shape[axis := _class_axis(output)] == 1:
        return None
    return np.where(np.isnan(output).any(axis=axis), -1, output.argmax(axis=axis))


def _class_axis(output: Array) -> int:
    axis = -1 if output.ndim <= 3 else 1  # tokens have classes last, pixels first
    if output.shape[axis] == 1 and output.size // len(output) in output.shape[1:]:
        return 1 + int(np.argmax(output.shape[1:]))  # one row of scores, amid axes of 1
    return axis


def _class_numbers(batch: Batch, output: Array, wanted: Array) -> Array | None:
    if (labels := batch.labels) is None:
        return None
    if labels.size == output.size != wanted.size:  # one-hot
        rows = labels.reshape(batch.size, -1)
        labels = rows.argmax(axis=1) if (rows.sum(axis=1) == 1).all() else labels
    return labels.ravel().astype(int) if labels.size == wanted.size else None


def _in_top(output: Array, labels: Array) -> Array:
    scores = np.moveaxis(output, _class_axis(output), -1).reshape(len(labels), -1)
    own = np.take_along_axis(scores, labels.clip(0, scores.shape[1] - 1)[:, None], axis=1)
    # Of equal scores the first wins, as it does for the top answer.
    ahead = (scores > own) | (scores == own) & (np.arange(scores.shape[1]) < labels[:, None])
    within: Array = (ahead.sum(axis=1) < _TOP) & np.isfinite(own[:, 0]) & (labels < scores.shape[1])
    return within


def _f1(cases: Counter[tuple[int, int, int]], samples: int) -> Figure:
    """The mean over the classes that occur as labels. Its interval is a paired bootstrap."""
    _, renumbered = np.unique(list(cases), return_inverse=True)
    labels, before, after = renumbered.reshape(-1, 3).T
    counts, classes = np.array(list(cases.values())), renumbered.max() + 1

    def f1(given: Array, weights: Array) -> float:
        hits = np.bincount(labels, weights * (labels == given), classes)
        true, claimed = (np.bincount(each, weights, classes) for each in (labels, given))
        return float(200 * np.mean(hits[true > 0] / (true + claimed)[true > 0]))

    # As many draws as samples, since the answers within one sample are not independent.
    rng, draws = np.random.default_rng(0), min(samples or counts.sum(), counts.sum())
    resampled = (rng.multinomial(draws, counts / counts.sum()) for _ in range(_RESAMPLES))
    low, high = np.percentile([f1(before, x) - f1(after, x) for x in resampled], [2.5, 97.5])
    drop = f1(before, counts) - f1(after, counts)
    least = paired_drop(
        0, 0, draws
    ).high  # resampling knows nothing of changes that it has not seen
    interval = Interval(value=drop, low=min(low, drop - least), high=max(high, drop + least))
    return Figure(value=f1(after, counts), drop=interval)
