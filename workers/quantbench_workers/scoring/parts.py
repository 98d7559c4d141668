"""Find a class or a position that is ruined, although the whole output seems fine."""

from collections.abc import Iterator, Sequence

import numpy as np

from quantbench.analysis.quality import share_interval, sqnr_db
from quantbench.schema.result import Check, Interval
from quantbench_workers.arrays import Array

_USUAL_AGREEMENT = 0.9
_BY_CHANCE = 0.01  # of naming a part of a sound variant, shared among all the parts
_OUTLYING = 20  # times the noise of the middling position
_NOT_NEGLIGIBLE = 0.1  # of the middling position's signal


class ByPosition:
    """Sums at each index of each axis but the first. The axes may grow from call to call."""

    def __init__(self) -> None:
        self.axes: dict[int, Array] = {}

    def add(self, *quantities: Array) -> None:
        for axis in range(1, rank := quantities[0].ndim):
            others = tuple(other for other in range(rank) if other != axis)
            sums = np.stack([each.sum(others, dtype=float) for each in quantities])
            known = self.axes.get(axis, sums[:, :0])
            if (gap := sums.shape[1] - known.shape[1]) > 0:
                known = np.pad(known, ((0, 0), (0, gap)))
            known[:, : sums.shape[1]] += sums
            self.axes[axis] = known

    def name(self, axis: int, index: int) -> str:
        return f"position {index}" + (f" of axis {axis}" if len(self.axes) > 1 else "")


def lost_part(
    output: str, names: Sequence[str], kept: Array, total: Array, samples: Array
) -> Iterator[Check]:
    """The part that keeps the fewest of its answers, of those that chance cannot explain."""
    shares = kept / np.maximum(total, 1)
    if not (suspects := np.flatnonzero((shares < 0.5) & (total > 0))).size:
        return
    from scipy.special import bdtr

    # By samples, since the answers within one are not independent.
    draws = np.minimum(samples, total).astype(int)
    chances = bdtr(np.floor(shares * draws), draws, _USUAL_AGREEMENT) * np.count_nonzero(total)
    if (beyond := suspects[chances[suspects] < _BY_CHANCE]).size:
        worst = beyond[shares[beyond].argmin()]
        value = share_interval(float(shares[worst]), int(draws[worst]))
        yield Check(
            output=output, measure="part-agreement", value=value, is_guard=True, part=names[worst]
        )


def ruined_position(output: str, sums: ByPosition) -> Iterator[Check]:
    """Of signals and noises. A quiet position is always noisy, so its noise must stand out too."""
    found = []
    for axis, (signal, noise) in sums.axes.items():
        if (used := signal + noise > 0).any():
            least = max(
                _OUTLYING * np.percentile(noise[used], 50, method="lower"),
                _NOT_NEGLIGIBLE * np.median(signal[used]),
            )
            found += [
                (sqnr_db(signal[x], noise[x]), axis, x) for x in np.flatnonzero(noise > least)
            ]
    if found:
        db, axis, index = min(found)
        value, part = Interval(value=db, low=db, high=db), sums.name(axis, int(index))
        yield Check(output=output, measure="part-sqnr", value=value, is_guard=True, part=part)
