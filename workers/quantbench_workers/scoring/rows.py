"""Outputs whose rows come in no fixed order or number, such as detections: match, then compare."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from quantbench.analysis.quality import exactly, share_interval
from quantbench.inputs.task import OutputSpec
from quantbench.schema.result import Check
from quantbench.schema.samples import ChangeCount
from quantbench_workers.arrays import Array, Tensors
from quantbench_workers.data.samples import Batch
from quantbench_workers.scoring.alignment import Pair

_FARTHEST = 0.2  # root mean square, in each column's own scale, of two rows that are the same
_LEAST_SCALE = 0.25  # of a column's size, for one whose values are all alike
_MOST_COLUMNS_APART = 8  # more are scores or pixels, which share one scale
_MOST_NAMING_COLUMNS = 3  # more whole numbers are rounded coordinates, and no classes or indices
_MOST_ASSIGNED = 2000  # rows. More are paired greedily, since the best assignment is cubic

Rows = Mapping[str, tuple[Array, Array]]  # by output: fp32's, and the variant's


class RowMatcher:
    def __init__(self, specs: Sequence[OutputSpec]) -> None:
        self._specs = specs
        self.rows = self.matched = self._samples = self._same_first = self._of_the_longer = 0

    def match(
        self, batch: Batch, reference: Tensors, outputs: Tensors
    ) -> Iterator[tuple[str, Pair]]:
        """Yield each output's matched rows, in one order."""
        groups = defaultdict[tuple[int, int, int], dict[str, tuple[Array, Array]]](dict)
        for spec in self._specs:
            sides = (_by_sample(side[spec.name], spec, batch) for side in (reference, outputs))
            for sample, (wanted, got) in enumerate(zip(*sides, strict=False)):
                groups[sample, len(wanted), len(got)][spec.name] = wanted, got
        for rows in map(_without_padding, groups.values()):
            counts = [len(side) for side in next(iter(rows.values()))]
            ours, theirs = _matches(rows)
            self.rows, self.matched = self.rows + sum(counts), self.matched + 2 * len(ours)
            self._of_the_longer += max(counts)
            self._samples += any(counts)
            self._same_first += bool(((ours == 0) & (theirs == 0)).any())
            for name, (wanted, got) in rows.items() if len(ours) else ():
                if not (naming := _names_something(wanted, got)).all():
                    yield name, Pair(wanted[ours][:, ~naming], got[theirs][:, ~naming])

    @property
    def change_count(self) -> ChangeCount | None:
        """A row that moved too far counts once, and not as one lost and one added."""
        changed, total = self._of_the_longer - self.matched // 2, self._of_the_longer
        return ChangeCount(changed=changed, total=total, noun="row") if total else None

    def checks(self) -> Iterator[Check]:
        share = share_interval(self.matched / self.rows, self._samples) if self.rows else None
        yield Check(
            output=self._specs[0].name,
            measure="matched-rows",
            value=share or share_interval(1, 1),
            constant=None if self.rows else 100,
        )
        if self._specs[0].is_ranking and self._samples:
            yield Check(
                output=self._specs[0].name,
                measure="part-agreement",
                value=exactly(100 * self._same_first / self._samples),
                part="the first rank",
                is_guard=True,
            )


def _by_sample(array: Array, spec: OutputSpec, batch: Batch) -> list[Array]:
    """For each sample, a matrix with a row for each of its rows."""
    array = np.atleast_1d(array).astype(float)
    axis = spec.axis if spec.axis is not None else int(array.ndim > 2)
    samples = array[: batch.size] if axis == 1 else [np.moveaxis(array, axis, 0)]
    return [each.reshape(len(each), int(np.prod(each.shape[1:]))) for each in samples]


def _without_padding(rows: Rows) -> Rows:
    """A list of a fixed length is filled up with rows of 0 or -1."""
    kept = []
    for side in zip(*rows.values(), strict=True):
        joined = np.concatenate(side, axis=1)
        is_whole = bool((joined == np.rint(joined)).all()) and joined.shape[1] < 4
        kept.append(is_whole | ~np.isin(joined, (0, -1)).all(axis=1))
    return {name: (wanted[kept[0]], got[kept[1]]) for name, (wanted, got) in rows.items()}


def _names_something(wanted: Array, got: Array) -> Array:
    """By column: whether it holds classes or indices, which are either equal or wrong."""
    whole: Array = (wanted == np.rint(wanted)).all(axis=0)
    if wanted.shape[1] == got.shape[1]:
        whole &= (got == np.rint(got)).all(axis=0)
    return whole & bool(whole.sum() <= _MOST_NAMING_COLUMNS)


def _matches(rows: Rows) -> tuple[Array, Array]:
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    first = next(iter(rows.values()))
    if not all(map(len, first)) or any(a.shape[1] != b.shape[1] for a, b in rows.values()):
        return np.zeros(0, int), np.zeros(0, int)
    if all(np.array_equal(wanted, got) for wanted, got in rows.values()):
        return np.arange(len(first[0])), np.arange(len(first[0]))
    ours, theirs = map(np.hstack, zip(*(_scaled(*pair) for pair in rows.values()), strict=True))
    farthest = _FARTHEST * len(rows) ** 0.5
    if max(len(ours), len(theirs)) > _MOST_ASSIGNED:
        return _nearest(ours, theirs, farthest)
    # Capped, or a row that has no partner would push others from theirs.
    costs = np.minimum(cdist(ours, theirs), farthest)
    left, right = linear_sum_assignment(costs)
    near = costs[left, right] < farthest
    return left[near], right[near]


def _scaled(wanted: Array, got: Array) -> tuple[Array, Array]:
    """So that the distance between two rows is the root mean square over this output's columns."""
    wanted, got = (
        np.nan_to_num(wanted, posinf=0, neginf=0),
        np.nan_to_num(got, nan=1e9, posinf=1e9, neginf=1e9),
    )
    axis = 0 if wanted.shape[1] <= _MOST_COLUMNS_APART else None
    size = np.sqrt(np.square(wanted).mean(axis))
    scale = np.maximum(np.maximum(wanted.std(axis), _LEAST_SCALE * size), 1e-12)
    scale = np.where(_names_something(wanted, got), 1e-3, scale * wanted.shape[1] ** 0.5)
    return wanted / scale, got / scale


def _nearest(ours: Array, theirs: Array, farthest: float) -> tuple[Array, Array]:
    from scipy.spatial import KDTree

    distances, partners = KDTree(theirs).query(ours, distance_upper_bound=farthest)
    near = np.argsort(distances)[: np.isfinite(distances).sum()]
    right, first = np.unique(partners[near], return_index=True)
    return near[first], right
