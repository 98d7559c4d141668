"""Whether a positive quantity has risen, by its own spread. All work is on logarithms.

Apache Otava would pin numpy and bring database clients, and ruptures gives no significance.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# A short history may look steadier than the machine is, so it is joined by this guess.
_GUESSED_SPREAD, _WORTH_RUNS = 0.03, 2
_MOST_DEVIATIONS = 4
_FEWEST_BEFORE, _FEWEST_AFTER = 5, 3


class Shift(NamedTuple):
    ratio: float
    chance: float  # that noise alone gives one so large, in that direction
    reach: float = 1  # the ratio's 95% interval is this factor to either side


def sudden(
    history: Sequence[float], new: Sequence[float], worth: Sequence[float] | None = None
) -> Shift:
    """Of independent new values against the earlier ones: Student's t.

    `worth` says for how many earlier values each new one counts.
    """
    before, after, worth = np.log(history), np.log(new), worth or [1] * len(new)
    # One very bad night must not hide every rise for weeks.
    middle = np.median(before)
    reach = _MOST_DEVIATIONS * max(1.4826 * np.median(abs(before - middle)), _GUESSED_SPREAD)
    before = before.clip(middle - reach, middle + reach)
    spread, freedom = _spread(before - before.mean(), len(before) - 1)
    rise = float(np.average(after, weights=worth) - before.mean())
    error = spread * math.sqrt(1 / len(before) + 1 / sum(worth))
    return Shift(math.exp(rise), _tail(freedom, rise / error), _reach(freedom, error))


def change_point(values: Sequence[float]) -> tuple[int, Shift] | None:
    """The split into two levels that explains most, up or down."""
    logs, count = np.log(values), len(values)
    if not (splits := range(_FEWEST_BEFORE, count - _FEWEST_AFTER + 1)):
        return None
    rises = {at: float(logs[at:].mean() - logs[:at].mean()) for at in splits}
    at = max(splits, key=lambda at: rises[at] ** 2 * at * (count - at))
    rest = np.concatenate([part - part.mean() for part in (logs[:at], logs[at:])])
    spread, freedom = _spread(rest, count - 2)
    # A machine has slow spells, and the runs within one count for less than they number.
    likeness = max(float(rest[1:] @ rest[:-1]) / (spread**2 * freedom), 0)
    error = spread * math.sqrt((1 / at + 1 / (count - at)) * (1 + likeness) / (1 - likeness))
    chance = _tail(freedom, abs(rises[at]) / error) * len(splits)
    return at, Shift(math.exp(rises[at]), chance)


def change_points(values: Sequence[float], least: float, chance: float = 0.01) -> list[int]:
    """Where each new level starts that differs by at least the ratio `least`."""
    at, shift = change_point(values) or (0, Shift(1, 1))
    if max(shift.ratio, 1 / shift.ratio) < least:
        return []
    earlier = change_points(values[:at], least, chance)
    later = [at + each for each in change_points(values[at:], least, chance)]
    # Judged between its neighbours, whose own steps would pass for noise.
    start, end = max(earlier, default=0), min(later, default=len(values))
    at, shift = change_point(values[start:end]) or (0, Shift(1, 1))
    is_real = shift.chance <= chance and max(shift.ratio, 1 / shift.ratio) >= least
    return [*earlier, *[start + at] * is_real, *later]


def _spread(deviations: np.ndarray, freedom: int) -> tuple[float, int]:
    squares = float(deviations @ deviations) + _WORTH_RUNS * _GUESSED_SPREAD**2
    return math.sqrt(squares / (freedom + _WORTH_RUNS)), freedom + _WORTH_RUNS


def _tail(freedom: int, score: float) -> float:
    from scipy.special import stdtr  # late, since most commands need no scipy

    return float(stdtr(freedom, -score))


def _reach(freedom: int, error: float) -> float:
    from scipy.special import stdtrit

    return math.exp(stdtrit(freedom, 0.975) * error)
