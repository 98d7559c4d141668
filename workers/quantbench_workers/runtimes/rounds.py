"""Interleaved timing: in each round everyone takes one short turn, in random order.

Whatever disturbs the machine then hits all of a round alike, and cancels in the ratio.
"""

import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from quantbench_workers.runtimes.base import Staged

T = TypeVar("T")


def calls_in(seconds: float, staged: Staged) -> list[float]:
    """One turn: the time of each call. There is at least one."""
    deadline = time.perf_counter() + seconds
    calls = [staged.seconds()]
    while time.perf_counter() < deadline:
        calls.append(staged.seconds())
    return calls


def deal_rounds(
    players: Sequence[T],
    take_turn: Callable[[T], object],
    order: random.Random,
    *,
    fewest: int = 1,
    most: float = math.inf,
    seconds: float = 0,
) -> int:
    """Give the number of rounds."""
    deadline, rounds = time.monotonic() + seconds, 0
    while rounds < fewest or (rounds < most and time.monotonic() < deadline):
        for player in order.sample(players, len(players)):
            take_turn(player)
        rounds += 1
    return rounds


def quick_speedup(variant: Staged, baseline: Staged, seed: int) -> float:
    """In this process, and in about a second: enough to steer a search, but not to report."""
    medians: dict[Staged, list[float]] = {baseline: [], variant: []}

    def take_turn(staged: Staged) -> None:
        medians[staged].append(statistics.median(calls_in(0.02, staged)))

    deal_rounds(list(medians), take_turn, random.Random(seed), fewest=7, seconds=1)
    pairs = zip(medians[baseline], medians[variant], strict=True)
    return statistics.median(old / new for old, new in pairs)
