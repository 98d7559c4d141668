"""The distribution of a tensor's values, in a fixed amount of memory."""

import math
from functools import cache

import numpy as np

from quantbench_workers.arrays import Array

_BINS = 2**16
_DRAWN_FROM_EACH_CALL = 8192


class Histogram:
    """The exact extremes and, if asked, counts of values.

    A value's bin is the top 16 of its 32 bits. So bins are under 1% wide at any magnitude, and no
    range has to be known beforehand.
    """

    def __init__(self, *, with_counts: bool) -> None:
        self.low, self.high = math.inf, -math.inf
        self._counts = np.zeros(_BINS if with_counts else 0, np.float32)
        self._calls = 0

    @property
    def is_empty(self) -> bool:
        return self.low > self.high

    def add(self, tensor: Array) -> None:
        values = tensor.ravel()
        low, high = float(values.min()), float(values.max())
        if not math.isfinite(low) or not math.isfinite(high):
            if (values := values[np.isfinite(values)]).size:
                self.add(values)
            return
        self.low, self.high = min(self.low, low), max(self.high, high)
        if self._counts.size:
            stride = _stride(values.size)
            drawn = values[self._calls % stride :: stride]
            np.add.at(self._counts, drawn.view(np.uint32) >> 16, np.float32(stride))
        self._calls += 1

    def bins(self) -> tuple[Array, Array]:
        """The centres of the occupied bins, in rising order, and how many values each holds."""
        occupied = np.flatnonzero(self._counts).astype(np.uint32)
        centres = ((occupied << 16) | 0x8000).view(np.float32).astype(np.float64)
        order = np.argsort(centres)
        counts = self._counts[occupied][order].astype(np.float64)
        return np.clip(centres[order], self.low, self.high), counts


@cache
def _stride(size: int) -> int:
    """A step that shares no factor with the size, so that it favours no channel or column."""
    stride = max(size // _DRAWN_FROM_EACH_CALL, 1)
    while math.gcd(stride, size) > 1:
        stride += 1
    return stride
