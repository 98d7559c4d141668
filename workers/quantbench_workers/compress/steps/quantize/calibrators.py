"""Calibrators: from a tensor's histogram to the range that its 256 levels will cover."""

import math
from collections.abc import Callable

import numpy as np

from quantbench.schema.options.steps import Quantize
from quantbench_workers.arrays import Array
from quantbench_workers.compress.plans import Range
from quantbench_workers.compress.steps.quantize.histogram import Histogram

_SMALLEST_SPAN = 1e-12
_SHRINKS = np.geomspace(1, 1 / 64, 49)
_ENTROPY_BINS = 2048


def choose_range(histogram: Histogram, config: Quantize) -> Range:
    """The range always holds zero, which padding needs to be exact."""
    extremes = min(histogram.low, 0.0), max(histogram.high, 0.0)
    if extremes[1] - extremes[0] < _SMALLEST_SPAN:
        # A dead tensor fits any range. One that starts at zero also does a Relu's work.
        return (-127 / 128, 127 / 128) if config.powers_of_two else (0.0, 1.0)
    return _CALIBRATORS[config.calibration](histogram, extremes, config)


def nearest_power_of_two(scale: float) -> float:
    """Quark's NonOverflow: the nearest power, which despite the name may clip."""
    return float(2.0 ** -np.rint(-math.log2(scale)))


def best_power_of_two(values: Array, counts: Array | None, limit: int) -> float:
    """Quark's MinMSE: of five powers around the nearest, the first with the least squared error."""
    scales = nearest_power_of_two(np.abs(values).max() / limit) * 2.0 ** -np.arange(-1, 4)
    errors = [
        np.average(
            np.square(np.clip(np.rint(values / s), -limit, limit) * s - values), weights=counts
        )
        for s in scales
    ]
    return float(scales[np.argmin(errors)])


def _minmax(histogram: Histogram, extremes: Range, config: Quantize) -> Range:
    return extremes


def _percentile(histogram: Histogram, extremes: Range, config: Quantize) -> Range:
    centres, counts = histogram.bins()
    order = np.argsort(np.abs(centres))
    covered = np.cumsum(counts[order])
    last = min(np.searchsorted(covered, covered[-1] * config.percentile / 100), len(order) - 1)
    return _within(extremes, abs(centres[order[last]]))


def _mse(histogram: Histogram, extremes: Range, config: Quantize) -> Range:
    if config.scheme.is_fp8:  # whose small values gain nothing from a narrower range
        return extremes
    centres, counts = histogram.bins()
    lows, highs = extremes[0] * _SHRINKS, extremes[1] * _SHRINKS
    below = np.square(np.maximum(lows[:, None] - centres, 0)) @ counts
    above = np.square(np.maximum(centres - highs[:, None], 0)) @ counts
    steps = (highs - lows[:, None]) / 255
    if config.symmetric:
        steps = np.maximum(highs, -lows[:, None]) / 127
    rounding = steps**2 / 12 * counts[np.abs(centres) > _SMALLEST_SPAN].sum()  # zero is exact
    errors = rounding + below[:, None] + above
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[low]), float(highs[high])


def _entropy(histogram: Histogram, extremes: Range, config: Quantize) -> Range:
    """The threshold at which the quantized magnitudes diverge least from the real ones (KL)."""
    centres, counts = histogram.bins()
    largest = max(-extremes[0], extremes[1])
    order = np.argsort(np.abs(centres))
    edges = np.linspace(0, largest, _ENTROPY_BINS + 1)
    real = np.diff(np.interp(edges, np.abs(centres[order]), np.cumsum(counts[order])))
    real[0] = real[1]  # the spike of zeros after a Relu is exact at any threshold
    levels = 128 if config.symmetric or extremes[0] < 0 < extremes[1] else 256
    ends = range(_ENTROPY_BINS, levels - 1, -16)
    best = min(ends, key=lambda end: _divergence(real, end, levels))
    return _within(extremes, edges[best])


def _divergence(real: Array, end: int, levels: int) -> float:
    clipped = real[:end].copy()
    clipped[-1] += real[end:].sum()
    level, occupied = np.arange(end) * levels // end, clipped > 0
    share = np.bincount(level, real[:end]) / np.maximum(np.bincount(level, occupied), 1)
    # Both are shares of all values, so that a threshold cannot look good by keeping few of them.
    total = max(real.sum(), 1e-30)
    p, q = clipped[occupied] / total, np.maximum(share[level][occupied] / total, 1e-12)
    return float((p * np.log(p / q)).sum())


def _within(extremes: Range, threshold: float) -> Range:
    if threshold < _SMALLEST_SPAN:
        return extremes
    return max(extremes[0], -float(threshold)), min(extremes[1], float(threshold))


def _non_overflow(histogram: Histogram, extremes: Range, config: Quantize) -> Range:
    scale = nearest_power_of_two(max(-extremes[0], extremes[1]) / 127)
    return -127 * scale, 127 * scale


def _min_mse(histogram: Histogram, extremes: Range, config: Quantize) -> Range:
    centres, counts = histogram.bins()
    # The extremes pick the candidates, even if the drawn values missed them.
    scale = best_power_of_two(np.append(centres, extremes), np.append(counts, [0, 0]), 127)
    return -127 * scale, 127 * scale


_CALIBRATORS: dict[str, Callable[[Histogram, Range, Quantize], Range]] = {
    "minmax": _minmax,
    "percentile": _percentile,
    "entropy": _entropy,
    "mse": _mse,
    "pow2-nonoverflow": _non_overflow,
    "pow2-minmse": _min_mse,
}
NEED_NO_COUNTS = ("minmax", "pow2-nonoverflow")
