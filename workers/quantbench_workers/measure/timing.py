"""Time all variants side by side: short turns in random order, over several fresh loads.

Whatever disturbs the machine then hits every variant of a round alike, and cancels in the ratio.
"""

import math
import random
import time
from collections.abc import Sequence
from itertools import count

from quantbench.analysis.speed import median_interval, relative_margin, round_medians, speedup_of
from quantbench.result import Point
from quantbench.spec import Timing
from quantbench_workers import progress
from quantbench_workers.measure.contestant import Contestant

_TURN_SECONDS = 0.04
_MOST_SECONDS_A_LOAD = 2.0
_FEWEST_ROUNDS = 5  # of each load
_DISTURBED = 0.1  # of a turn, lost on top of what the same variant's calmest turn lost


def time_variants(
    everyone: Sequence[Contestant], points: Sequence[Point], timing: Timing, seed: int
) -> None:
    """The first contestant is the baseline."""
    order = random.Random(seed)
    # The fewest loads take a third of the budget, which leaves room for loading, and for more.
    seconds_each = min(timing.seconds / timing.loads / 3, _MOST_SECONDS_A_LOAD)
    # Small sizes first: they then share a load, and peak memory is that of the size at hand.
    open_points = sorted(points, key=lambda x: (x.threads or 0, x.concurrency, _elements(x)))
    spent = dict.fromkeys(points, 0.0)
    for load in count(1):
        try:
            for done, point in enumerate(open_points):
                progress.report(
                    f"Timing {point.describe_size()}, load {load}", done, len(open_points)
                )
                started, runners = time.monotonic(), _runners(everyone, point)
                deal = _deal_rounds if everyone[0].shares_device else _one_after_another
                deal(runners, point, seconds_each, order)
                spent[point] += (time.monotonic() - started) / max(len(runners), 1)
        finally:
            for contestant in everyone:
                contestant.unload()
        open_points = [
            point
            for point in open_points
            if load < timing.loads
            or (spent[point] < timing.seconds and not _is_tight(everyone, point, timing.precision))
        ]
        if not open_points:
            return


def _elements(point: Point) -> int:
    return point.batch_size * math.prod(point.axes.values())


def _runners(everyone: Sequence[Contestant], point: Point) -> list[Contestant]:
    return [contestant for contestant in everyone if contestant.runs_at(point)]


def _is_tight(everyone: Sequence[Contestant], point: Point, percent: float) -> bool:
    """Whether every speed-up or, where there is none, every latency is known that well."""
    series = [contestant.series(point) for contestant in _runners(everyone, point)]
    if series and not percent:
        return False
    if len(series) > 1 and everyone[0].runs_at(point):
        intervals = [speedup_of(each, series[0]) for each in series[1:]]
    else:
        intervals = [median_interval(round_medians(each)) for each in series]
    return all(100 * relative_margin(interval) <= percent for interval in intervals)


def _deal_rounds(
    runners: list[Contestant], point: Point, seconds_each: float, order: random.Random
) -> None:
    turn_seconds = min(_TURN_SECONDS, seconds_each / _FEWEST_ROUNDS)
    for contestant in runners:
        contestant.start(point)
    for contestant in runners:  # so that no one's start falls into another's load time
        contestant.wait_until_started(point)
    for contestant in order.sample(runners, len(runners)):
        contestant.warm_up(point, turn_seconds)

    def deal() -> None:
        for contestant in order.sample(runners, len(runners)):
            contestant.take_turn(point, turn_seconds)

    deadline, wanted = time.monotonic() + seconds_each * len(runners), 0
    while wanted < _FEWEST_ROUNDS or (
        wanted < seconds_each / turn_seconds and time.monotonic() < deadline
    ):
        deal()
        wanted += 1
    for _ in range(wanted):  # a disturbed round is repeated, but not for ever
        if len(_rounds_that_count(_runners(runners, point), fewest=0)) >= wanted:
            break
        deal()
    counting = _rounds_that_count(_runners(runners, point), fewest=_FEWEST_ROUNDS)
    for contestant in _runners(runners, point):
        contestant.keep(point, counting)


def _one_after_another(
    runners: list[Contestant], point: Point, seconds_each: float, order: random.Random
) -> None:
    """For a device that one process holds at a time. Only the loads are then interleaved."""
    turn_seconds = seconds_each / _FEWEST_ROUNDS
    for contestant in order.sample(runners, len(runners)):
        contestant.start(point)
        contestant.wait_until_started(point)
        contestant.warm_up(point, min(turn_seconds, _TURN_SECONDS))
        for _ in range(_FEWEST_ROUNDS):
            contestant.take_turn(point, turn_seconds)
        if contestant.runs_at(point):
            contestant.keep(point, range(_FEWEST_ROUNDS))
        contestant.unload()


def _rounds_that_count(runners: Sequence[Contestant], fewest: int) -> list[int]:
    """The calm ones, or else the least disturbed. Counters decide, never the timings."""
    lost = [[turn.noise.waiting + turn.noise.stolen for turn in each.turns] for each in runners]
    beyond_the_least = ([share - min(shares) for share in shares] for shares in lost)
    by_round = [max(shares) for shares in zip(*beyond_the_least, strict=True)]
    calm = sum(share <= _DISTURBED for share in by_round)
    return sorted(range(len(by_round)), key=by_round.__getitem__)[: max(calm, fewest)]
