"""The signal and noise of one output, summed over calls."""

from collections.abc import Iterator

import numpy as np

from quantbench.analysis.quality import sqnr_db
from quantbench_workers.arrays import Array

_UNLIKE = 10  # channels this far apart in size, with none between, measure different things
_SILENT = 1e-4
_MOST_CHANNELS = 2**16


class OutputNoise:
    """With `by_channel`, channels of unlike scale are judged apart, as boxes from scores."""

    def __init__(self, *, by_channel: bool) -> None:
        self._signal = self._noise = 0.0
        # For each axis that may hold channels: their signal, noise and peak.
        self._channels: dict[int, Array | None] = dict.fromkeys((1, -1) if by_channel else ())
        self._all_shares = dict.fromkeys(self._channels, True)

    def add(self, wanted: Array, got: Array) -> None:
        """What is not finite in `wanted` is left out."""
        finite = np.isfinite(wanted)
        wanted, got = (np.where(finite, each, 0).astype(np.float64) for each in (wanted, got))
        signal, noise = np.square(wanted), np.square(wanted - got)
        self._signal += float(signal.sum())
        self._noise += float(noise.sum())
        for axis, known in list(self._channels.items()) if wanted.size else ():
            count = wanted.shape[axis] if wanted.ndim > 1 else 0
            if wanted.ndim > 3 and count > min(wanted.shape[1], wanted.shape[-1]):
                count = 0  # a side of a map, whose margins may be blank
            if not 1 < count <= _MOST_CHANNELS or (known is not None and known.shape[1] != count):
                del self._channels[axis]
                continue
            signals, noises = (np.moveaxis(x, axis, 0).reshape(count, -1) for x in (signal, noise))
            known = self._channels[axis] = np.zeros((3, count)) if known is None else known
            known[:2] += signals.sum(axis=1), noises.sum(axis=1)
            known[2] = np.maximum(known[2], np.sqrt(signals.max(axis=1)))
            # Probabilities differ widely in size, and yet are all of one kind.
            self._all_shares[axis] &= bool(np.allclose(wanted.sum(axis), 1, atol=1e-3))

    @property
    def whole(self) -> tuple[float, float]:
        return self._signal, self._noise

    def worst(self) -> tuple[float, float]:
        """The signal and noise of the whole, or of the kind of channel that fares worst."""
        parts = [(self._signal, self._noise)]
        for axis, known in self._channels.items():
            if known is not None and not self._all_shares[axis]:
                parts += [(known[0, x].sum(), known[1, x].sum()) for x in _kinds(known[2])]
        return min(parts, key=lambda part: sqnr_db(*part))

    @property
    def sqnr_db(self) -> float:
        return sqnr_db(*self.worst())


def _kinds(peaks: Array) -> Iterator[Array]:
    """Split channels where their sizes jump."""
    order = np.argsort(-peaks)
    jumps = np.flatnonzero(peaks[order][:-1] > _UNLIKE * peaks[order][1:]) + 1
    for kind in np.split(order, jumps):
        if peaks[kind].max() > _SILENT * peaks.max():
            yield kind
