"""Choose the zeros of a 2:4 pattern, and correct the weights that remain."""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from quantbench_workers.arrays import Array
from quantbench_workers.compress.calibration.gptq import damp, spreading_factors, sweep
from quantbench_workers.compress.calibration.moments import Moments
from quantbench_workers.compress.steps.prune import admm
from quantbench_workers.compress.steps.prune.drift import Drift

_PAIRS = np.array(list(combinations(range(4), 2)))
_REFITS = 12
# With few inputs that repeat each other, a sweep often finds the better row. It is cheap there.
_WIDEST_ALSO_SWEPT = 1024
_TOO_MANY_FOR_CHANCE = 32  # weights


def in_fours(rows: Array, kernel_area: int) -> Array:
    """View rows as [output, run of channels, 4, kernel position].

    Sparse tensor cores want two zeros among four input channels at each kernel position, which is
    not the same as among four neighbours in memory.
    """
    return rows.reshape(len(rows), -1, 4, kernel_area)


def has_pattern(rows: Array, kernel_area: int) -> bool:
    return bool((np.count_nonzero(in_fours(rows, kernel_area), axis=2) <= 2).all())


def wrong_axis(rows: Array, kernel_area: int) -> str | None:
    """For a weight that lacks the pattern: the axis along which someone gave it one instead."""
    if rows.size >= _TOO_MANY_FOR_CHANCE:
        if len(rows) % 4 == 0 and has_pattern(rows.T, 1):
            return "the output channels"
        if kernel_area > 1 and has_pattern(rows, 1):
            return "the weights as they lie in memory"
    return None


def by_magnitude(rows: Array, kernel_area: int) -> Array:
    fours = in_fours(rows, kernel_area).copy()
    np.put_along_axis(fours, np.abs(fours).argsort(axis=2)[:, :, :2], 0, axis=2)
    return fours.reshape(rows.shape)


def by_second_order(rows: Array, kernel_area: int, moments: Moments, *, centred: bool) -> Array:
    """SparseGPT, and then a least-squares fit of the kept weights to the dense layer's output."""
    dense = moments.split(rows)
    order = _side_by_side(dense.shape[1], kernel_area)
    moment = moments.second_moment(centred=centred)[:, order[:, None], order]
    damp(moment, share=0.01 + 0.1 * len(order) / moments.count)
    dense = np.ascontiguousarray(dense[:, order])
    return moments.join(_swept(dense, moment)[:, np.argsort(order)])


def by_admm(
    rows: Array, kernel_area: int, drift: Drift, on_step: Callable[[], None], *, centred: bool
) -> Array:
    """Fit the float network's output from the pruned network's inputs."""
    moments = drift.moments
    dense = moments.split(rows)
    order = _side_by_side(dense.shape[1], kernel_area)
    moment = _damped_moment(drift, centred)[:, order[:, None], order]
    sizes = np.sqrt(np.einsum("bii->bi", moment))[:, :, None]
    moment /= sizes
    moment /= sizes.transpose(0, 2, 1)
    wanted = dense[:, order] * sizes
    correlation = drift.correlation(centred=centred)[:, order] / sizes
    pruned = np.empty_like(wanted)
    for block, matrix in enumerate(moment):
        wanted[block] += admm.solve(matrix, correlation[block])
        pruned[block] = admm.two_of_four(wanted[block], matrix, on_step)
    _refit(pruned, wanted, moment)
    if len(order) <= _WIDEST_ALSO_SWEPT:
        swept = _swept(wanted, moment)
        errors = [((x - wanted) * (moment @ (x - wanted))).sum(axis=1) for x in (swept, pruned)]
        pruned = np.where((errors[0] < errors[1])[:, None], swept, pruned)
    return moments.join((pruned / sizes)[:, np.argsort(order)])


def without_drift(rows: Array, drift: Drift, *, centred: bool) -> Array:
    """The dense weight that fits the float network's output. One with zeros stays as it is."""
    moment = _damped_moment(drift, centred)
    pairs = zip(moment, drift.correlation(centred=centred), strict=True)
    change = drift.moments.join(np.stack([admm.solve(*pair) for pair in pairs]))
    return rows + change if rows.all() else rows


def _damped_moment(drift: Drift, centred: bool) -> Array:
    moment = drift.moments.second_moment(centred=centred)
    damp(moment, share=0.005 + 0.25 * moment.shape[1] / drift.distinct_patches)
    return moment


def _swept(dense: Array, moment: Array) -> Array:
    pruned, factors = dense.copy(), spreading_factors(moment)

    def choose(first: int, four: Array) -> Array:
        return _prune_four(four, factors[:, first : first + 4, first : first + 4])

    sweep(pruned, factors, choose, step=4)
    _refit(pruned, dense, moment)
    return pruned


def _side_by_side(width: int, kernel_area: int) -> Array:
    """The order of columns in which each four that compete are neighbours."""
    return np.arange(width).reshape(-1, 4, kernel_area).transpose(0, 2, 1).ravel()


def _prune_four(four: Array, factor: Array) -> Array:
    """Zero whichever of the six pairs costs least once everything after it has been corrected."""
    columns = factor[:, :, _PAIRS].transpose(0, 2, 1, 3).astype(np.float64)  # [block, pair, 4, 2]
    # For each pair: the smallest scaled errors that take exactly these two weights to zero.
    solution = columns @ np.linalg.inv(columns.transpose(0, 1, 3, 2) @ columns)
    options = solution.astype(np.float32) @ four[:, _PAIRS]  # [block, pair, 4, output]
    best = np.square(options).sum(axis=2).argmin(axis=1)
    errors: Array = np.take_along_axis(options, best[:, None, None], axis=1)[:, 0]
    four -= factor.transpose(0, 2, 1) @ errors
    np.put_along_axis(four, _PAIRS[best].transpose(0, 2, 1), 0, axis=1)
    return errors


def _refit(pruned: Array, dense: Array, moment: Array) -> None:
    """Conjugate gradients on the kept weights: the sweep could not go back to earlier columns."""
    kept = pruned != 0
    preconditioner = kept / np.einsum("bii->bi", moment)[:, :, None]
    residual = moment @ (dense - pruned)
    direction, previous = np.zeros_like(pruned), np.ones_like(pruned[:, :1])
    for _ in range(_REFITS):
        descent = residual * preconditioner
        current = (descent * residual).sum(axis=1, keepdims=True)
        direction = descent + _ratio(current, previous) * direction
        curvature = moment @ direction
        length = _ratio(current, (direction * curvature).sum(axis=1, keepdims=True))
        pruned += length * direction
        residual -= length * curvature
        previous = current


def _ratio(above: Array, below: Array) -> Array:
    ratio: Array = np.divide(above, below, out=np.zeros_like(above), where=below > 1e-30)
    return ratio
