"""Time all variants side by side, over several fresh loads."""

import random
import time
from collections.abc import Sequence
from functools import partial
from itertools import count

from quantbench.analysis.speed import (
    is_unsettled,
    median_interval,
    relative_margin,
    round_medians,
    speedup_of,
)
from quantbench.schema.result import Point
from quantbench.schema.spec import Timing
from quantbench_workers.measure.timed_variant import TimedVariant
from quantbench_workers.process import progress
from quantbench_workers.runtimes.rounds import deal_rounds

_TURN_SECONDS = 0.04
_MOST_SECONDS_A_LOAD = 2.0
_FEWEST_ROUNDS = 5  # of each load
_FEWEST_IF_VERY_SLOW = 3
_LOADS_TO_SETTLE = 4  # beyond the budget
_DISTURBED = 0.1  # of a turn, lost on top of what the same variant's calmest turn lost


def time_variants(
    everyone: Sequence[TimedVariant], points: Sequence[Point], timing: Timing, seed: int
) -> None:
    """The first variant is the baseline."""
    order = random.Random(seed)
    # The fewest loads take a third of the budget, which leaves room for loading, and for more.
    seconds_each = min(timing.seconds / timing.loads / 3, _MOST_SECONDS_A_LOAD)
    # Small sizes first: they then share a load, and peak memory is that of the size at hand.
    open_points = sorted(points, key=lambda x: (x.threads or 0, x.concurrency, x.elements))
    spent = dict.fromkeys(points, 0.0)
    for load in count(1):
        try:
            for done, point in enumerate(open_points):
                progress.report(
                    f"Timing {point.describe_size()}, load {load}", done, len(open_points)
                )
                for variant in _runners(everyone, point):
                    variant.skip_if_slower_than(timing.seconds, point)
                started, runners = time.monotonic(), _runners(everyone, point)
                if everyone[0].shares_device:
                    _interleaved(runners, point, seconds_each, timing.seconds, order)
                else:
                    _one_after_another(runners, point, seconds_each, order)
                spent[point] += (time.monotonic() - started) / max(len(runners), 1)
                if load <= timing.loads and _another_load_fits(everyone, point, timing.seconds, 0):
                    for variant in order.sample(alive := _runners(everyone, point), len(alive)):
                        variant.draw_energy(point)
        finally:
            for variant in everyone:
                variant.unload()
        open_points = [
            point
            for point in open_points
            if (load < timing.loads and _another_load_fits(everyone, point, timing.seconds, load))
            or (spent[point] < timing.seconds and not _is_tight(everyone, point, timing.precision))
            or (
                load < timing.loads + _LOADS_TO_SETTLE
                and _is_unsettled(everyone, point, timing, load)
            )
        ]
        if not open_points:
            return


def _slowest_call(everyone: Sequence[TimedVariant], point: Point) -> float:
    return max((each.call_seconds(point) for each in _runners(everyone, point)), default=0.0)


def _another_load_fits(
    everyone: Sequence[TimedVariant], point: Point, budget: float, loads: int
) -> bool:
    return _slowest_call(everyone, point) * _FEWEST_ROUNDS * (loads + 1) <= budget


def _runners(everyone: Sequence[TimedVariant], point: Point) -> list[TimedVariant]:
    return [variant for variant in everyone if variant.runs_at(point)]


def _is_unsettled(
    everyone: Sequence[TimedVariant], point: Point, timing: Timing, loads: int
) -> bool:
    """Whether a variant seems faster, and a few more loads might prove it."""
    if not (
        everyone[0].runs_at(point) and _another_load_fits(everyone, point, timing.seconds, loads)
    ):
        return False
    baseline, *others = (
        each.series(point) for each in _runners(everyone, point) if not each.is_control
    )
    return any(is_unsettled(speedup_of(series, baseline)) for series in others)


def _is_tight(everyone: Sequence[TimedVariant], point: Point, percent: float) -> bool:
    """Whether every speed-up or, where there is none, every latency is known that well."""
    series = [variant.series(point) for variant in _runners(everyone, point)]
    if series and not percent:
        return False
    if len(series) > 1 and everyone[0].runs_at(point):
        intervals = [speedup_of(each, series[0]) for each in series[1:]]
    else:
        intervals = [median_interval(round_medians(each)) for each in series]
    return all(100 * relative_margin(interval) <= percent for interval in intervals)


def _interleaved(
    runners: list[TimedVariant],
    point: Point,
    seconds_each: float,
    budget: float,
    order: random.Random,
) -> None:
    turn_seconds = min(_TURN_SECONDS, seconds_each / _FEWEST_ROUNDS)
    for variant in runners:
        variant.start(point)
    for variant in runners:  # so that no one's start falls into another's load time
        variant.wait_until_started(point)
    for variant in order.sample(runners, len(runners)):
        variant.warm_up(point, turn_seconds)

    deal = partial(deal_rounds, runners, lambda each: each.take_turn(point, turn_seconds), order)
    is_very_slow = _slowest_call(runners, point) * _FEWEST_ROUNDS > budget
    fewest = _FEWEST_IF_VERY_SLOW if is_very_slow else _FEWEST_ROUNDS
    wanted = deal(
        fewest=fewest, most=seconds_each / turn_seconds, seconds=seconds_each * len(runners)
    )
    repeats = 0 if is_very_slow else wanted
    for _ in range(repeats):  # a disturbed round is repeated, but not for ever
        if len(_rounds_that_count(_runners(runners, point), fewest=0)) >= wanted:
            break
        deal()
    counting = _rounds_that_count(_runners(runners, point), fewest)
    for variant in _runners(runners, point):
        variant.keep(point, counting)


def _one_after_another(
    runners: list[TimedVariant], point: Point, seconds_each: float, order: random.Random
) -> None:
    """For a device that one process holds at a time. Only the loads are then interleaved."""
    turn_seconds = seconds_each / _FEWEST_ROUNDS
    for variant in order.sample(runners, len(runners)):
        variant.start(point)
        variant.wait_until_started(point)
        variant.warm_up(point, min(turn_seconds, _TURN_SECONDS))
        for _ in range(_FEWEST_ROUNDS):
            variant.take_turn(point, turn_seconds)
        if variant.runs_at(point):
            variant.keep(point, range(_FEWEST_ROUNDS))
        variant.unload()


def _rounds_that_count(runners: Sequence[TimedVariant], fewest: int) -> list[int]:
    """The calm ones, or else the least disturbed. Counters decide, never the timings."""
    lost = [[turn.noise.waiting + turn.noise.stolen for turn in each.turns] for each in runners]
    beyond_the_least = ([share - min(shares) for share in shares] for shares in lost)
    by_round = [max(shares) for shares in zip(*beyond_the_least, strict=True)]
    calm = sum(share <= _DISTURBED for share in by_round)
    return sorted(range(len(by_round)), key=by_round.__getitem__)[: max(calm, fewest)]
