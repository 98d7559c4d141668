"""Time all variants side by side: short turns in random order, over several fresh loads.

Whatever disturbs the machine then hits every variant of a round alike, and cancels in the ratio.
"""

import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby

from quantbench.errors import Crashed, QuantbenchError
from quantbench.evidence import Point, Series, Turn
from quantbench.spec import Timing
from quantbench_workers import progress
from quantbench_workers.child import Child
from quantbench_workers.measure.hosted import HostedVariant, WarmedUp

_TURN_SECONDS = 0.05
_FEWEST_ROUNDS = 5  # of each load

Loader = Callable[[int], Child]  # starts a child that hosts one variant with that many threads


@dataclass
class _Contestant:
    """A variant, the process that it is loaded in just now, and what it has shown so far."""

    load: Loader
    child: Child | None = None
    warmed_up: dict[Point, WarmedUp] = field(default_factory=dict)
    turns: dict[Point, list[list[Turn]]] = field(default_factory=dict)
    failures: dict[Point, str] = field(default_factory=dict)

    def warm_up(self, point: Point) -> None:
        if point not in self.failures and point.threads:
            with self._failing_alone(point):
                self.child = self.child or self.load(point.threads)
                warmed_up = self.child.call_hosted(HostedVariant.warm_up, point.batch_size)
                self.warmed_up.setdefault(point, warmed_up)
                self.turns.setdefault(point, []).append([])

    def take_turn(self, point: Point, seconds: float) -> None:
        if point not in self.failures and self.child:
            with self._failing_alone(point):
                turn = self.child.call_hosted(HostedVariant.take_turn, seconds, point.concurrency)
                self.turns[point][-1].append(turn)

    def unload(self) -> None:
        if self.child:
            self.child.close()
            self.child = None

    def series(self, point: Point) -> Series:
        if point in self.failures:
            return Series(point=point, status="failed", reason=self.failures[point])
        loads = tuple(tuple(turns) for turns in self.turns[point])
        return Series(point=point, loads=loads, **dict(self.warmed_up[point]))

    @contextmanager
    def _failing_alone(self, point: Point) -> Iterator[None]:
        try:
            yield
        except QuantbenchError as error:
            self.failures[point] = str(error)
            if isinstance(error, Crashed):
                self.unload()


def time_variants(
    loaders: Mapping[str, Loader], points: Sequence[Point], timing: Timing, seed: int
) -> dict[str, dict[Point, Series]]:
    contestants = {name: _Contestant(load) for name, load in loaders.items()}
    everyone, order = list(contestants.values()), random.Random(seed)
    by_threads = sorted(points, key=lambda point: point.threads or 0)
    done = 0
    for _ in range(timing.loads):
        # The number of threads is fixed when a model is loaded.
        for _, same_threads in groupby(by_threads, key=lambda point: point.threads):
            try:
                for point in same_threads:
                    stage = f"Timing batch size {point.batch_size}"
                    progress.report(stage, done, timing.loads * len(points))
                    _deal_rounds(everyone, point, timing.seconds / timing.loads, order)
                    done += 1
            finally:
                for contestant in everyone:
                    contestant.unload()
    return {
        name: {point: contestant.series(point) for point in points}
        for name, contestant in contestants.items()
    }


def _deal_rounds(
    everyone: list[_Contestant], point: Point, seconds_each: float, order: random.Random
) -> None:
    for contestant in order.sample(everyone, len(everyone)):
        contestant.warm_up(point)
    turn_seconds = min(_TURN_SECONDS, seconds_each / _FEWEST_ROUNDS)
    deadline = time.monotonic() + seconds_each * len(everyone)
    for dealt in range(max(round(seconds_each / turn_seconds), _FEWEST_ROUNDS)):
        if dealt >= _FEWEST_ROUNDS and time.monotonic() > deadline:
            break
        for contestant in order.sample(everyone, len(everyone)):
            contestant.take_turn(point, turn_seconds)
