"""Round one weight matrix in blocks: to nearest, or by GPTQ."""

from typing import NamedTuple

import numpy as np

from quantbench.schema.options.schemes import Scheme
from quantbench_workers.arrays import Array
from quantbench_workers.compress.calibration.gptq import spreading_factors, sweep
from quantbench_workers.compress.plans import BlockWeight

_VALUES_AT_ONCE = 2**16  # they then stay in the processor's cache
_SHARES_OF_THE_RANGE = (1.06, 1.0, 0.95, 0.9, 0.85, 0.78, 0.7)
_HALF_SCALES = 4e-6, 5e4  # what float16 holds to a percent
_LEAST_DAMPING, _MOST_DAMPING = 0.01, 0.2


class Hessian:
    """The second moment of a layer's inputs, ready for GPTQ. Layers of one input share it."""

    def __init__(self, moment: Array, independent_rows: float) -> None:
        self.energy = np.diagonal(moment).copy()
        # The liveliest inputs go first, while the most columns are left to make up for them.
        self.order = np.argsort(-self.energy, kind="stable")
        ordered = moment.take(self.order, axis=0).take(self.order, axis=1)[None]
        floor = _LEAST_DAMPING * np.median(self.energy)
        diagonal = np.einsum("bii->bi", ordered)
        # The fewer the rows for each column, the more of their correlation is chance.
        share = min(0.1 * len(moment) / independent_rows, _MOST_DAMPING)
        diagonal += floor + share * diagonal + 1e-30
        self.factors = spreading_factors(ordered)

    @property
    def importance(self) -> Array:
        """What an error in each column costs, once later columns have made up for it."""
        cost = np.empty_like(self.energy)
        cost[self.order] = np.diagonal(self.factors[0]) ** -2
        return cost

    def solve(self, right: Array) -> Array:
        """The damped moment's inverse, times a matrix."""
        solved = np.empty_like(right)
        solved[self.order] = self.factors[0].T @ (self.factors[0] @ right[self.order])
        return solved


class _Grid(NamedTuple):
    scales: Array  # [outputs, blocks]
    zeros: Array


def round_to_nearest(rows: Array, scheme: Scheme) -> BlockWeight:
    grid = _grid(rows, scheme, np.ones(rows.shape[1], np.float32))
    codes = np.empty((*grid.scales.shape, scheme.block), np.uint8)
    for part in _parts(rows):
        scales = grid.scales[part, :, None].astype(np.float32)
        levels = np.rint(_in_blocks(rows[part], scheme) / scales) + grid.zeros[part, :, None]
        codes[part] = levels.clip(0, 2**scheme.bits - 1)
    return _stored(codes, grid, scheme)


def round_by_gptq(
    rows: Array, scheme: Scheme, hessian: Hessian, pruned: Array | None
) -> BlockWeight:
    """Weights that are `pruned` stay zero."""
    grid = _grid(rows, scheme, hessian.importance)
    scales, zeros = (np.ascontiguousarray(each.T, np.float32) for each in grid)
    weights, top = np.ascontiguousarray(rows.T[hessian.order])[None], 2**scheme.bits - 1
    codes = np.zeros((len(scales) * scheme.block, len(rows)), np.uint8)
    lowest, highest, diagonal = -zeros, top - zeros, np.diagonal(hessian.factors[0])

    def choose(place: int, current: Array) -> Array:
        column = hessian.order[place]
        block = column // scheme.block
        levels = np.rint(current[0, 0] / scales[block])
        np.minimum(np.maximum(levels, lowest[block], out=levels), highest[block], out=levels)
        if pruned is not None:
            levels[pruned[:, column]] = 0
        codes[column] = levels + zeros[block]
        errors: Array = (current - levels * scales[block]) / diagonal[place]
        return errors

    sweep(weights, hessian.factors, choose)
    return _stored(codes.T.reshape(len(rows), -1, scheme.block), grid, scheme)


def _stored(codes: Array, grid: _Grid, scheme: Scheme) -> BlockWeight:
    zeros = grid.zeros if scheme.has_zero_points else np.zeros(0, np.uint8)
    return BlockWeight.of(np.ascontiguousarray(codes), grid.scales, zeros, scheme.bits)


def _grid(rows: Array, scheme: Scheme, importance: Array) -> _Grid:
    weights = _in_blocks(importance[None] / max(importance.max(), 1e-30), scheme)
    parts = [_best_grid(_in_blocks(rows[x], scheme), weights, scheme) for x in _parts(rows)]
    scales, zeros = map(np.concatenate, zip(*parts, strict=True))
    largest = scales.max(axis=1)
    least, most = _HALF_SCALES
    if ((largest == 0) | ((least < largest) & (largest < most))).all():
        scales = scales.astype(np.float16)
    smallest = np.finfo(np.float16).smallest_subnormal if scales.dtype == np.float16 else 1e-30
    return _Grid(np.maximum(scales, smallest), zeros.astype(np.uint8))


def _best_grid(blocks: Array, importance: Array, scheme: Scheme) -> _Grid:
    """Try clipping each block more and more, and fit a scale to the codes of each try."""
    top = 2**scheme.bits - 1
    low, high = np.minimum(blocks.min(axis=2), 0), np.maximum(blocks.max(axis=2), 0)
    if scheme.has_zero_points:
        full = (high - low) / top
        zeros = np.rint(-low / np.maximum(full, 1e-30))
    else:
        full = np.maximum(-low, high) / (top // 2)
        zeros = np.full_like(full, top // 2 + 1)
    if scheme.bits == 8:  # with so many levels, clipping gains nothing
        return _Grid(full, zeros)
    weighted, best, most_explained = blocks * importance, full, np.zeros_like(full)
    for share in _SHARES_OF_THE_RANGE:
        levels = np.rint(blocks / np.maximum(share * full, 1e-30)[..., None])
        np.clip(levels, -zeros[..., None], top - zeros[..., None], out=levels)
        overlap = np.einsum("obi,obi->ob", weighted, levels)
        fitted = overlap / np.maximum(np.einsum("obi,obi->ob", levels * importance, levels), 1e-30)
        best = np.where(fitted * overlap > most_explained, fitted, best)
        most_explained = np.maximum(fitted * overlap, most_explained)
    return _Grid(best, zeros)


def _parts(rows: Array) -> list[slice]:
    step = max(_VALUES_AT_ONCE // rows.shape[1], 1)
    return [slice(start, start + step) for start in range(0, len(rows), step)]


def _in_blocks(rows: Array, scheme: Scheme) -> Array:
    padded = np.pad(np.ascontiguousarray(rows), [(0, 0), (0, -rows.shape[1] % scheme.block)])
    return padded.reshape(len(rows), -1, scheme.block)
