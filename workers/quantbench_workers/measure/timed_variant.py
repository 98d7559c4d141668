"""A variant during the timing: the process that it is loaded in, and what it has shown so far."""

import statistics
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from quantbench.errors import Crashed, OutOfMemory, QuantbenchError
from quantbench.schema.evidence import Metered, Series, Stretch, Turn
from quantbench.schema.result import Noise, Point
from quantbench_workers.data.samples import Samples
from quantbench_workers.devices.monitor import CardMonitor
from quantbench_workers.devices.nvidia import open_context
from quantbench_workers.measure.hosted import HostedVariant, WarmedUp
from quantbench_workers.measure.runtime_context import ModelToLoad, RuntimeContext
from quantbench_workers.process.child import Child
from quantbench_workers.runtimes.base import Setup


class TimedVariant:
    is_control = False  # timed beside the variants, and no candidate

    def __init__(
        self, context: RuntimeContext, files: Mapping[Point, ModelToLoad], samples: Samples
    ) -> None:
        """`files` holds the points to time it at, each with the file that can take it."""
        self._context = next(map(context.able_to_load, files.values()), context)
        self._files = files
        own_inputs = [each for model in files.values() for each in model.inputs]
        self._samples = samples.fed_to(own_inputs) if own_inputs else samples
        self._child: Child | None = None
        self._meant_for: tuple[Path, Setup] | None = None
        self._is_loaded = False
        self._ended: dict[Point, Series] = {}
        self._warmed_up: dict[Point, list[WarmedUp]] = {point: [] for point in files}
        self._loads: dict[Point, list[tuple[Turn, ...]]] = {point: [] for point in files}
        self._noise: dict[Point, list[Noise]] = {point: [] for point in files}
        self._stretches: dict[Point, list[tuple[Stretch, ...]]] = {point: [] for point in files}
        self._watches = {point: CardMonitor(context.cards[0]) for point in files if context.cards}
        self.turns: list[Turn] = []  # since the last warm-up

    @property
    def shares_device(self) -> bool:
        return self._context.runtime.shares_device

    @property
    def points(self) -> list[Point]:
        return list(self._files)

    def runs_at(self, point: Point) -> bool:
        return point in self._files and point not in self._ended

    def call_seconds(self, point: Point) -> float:
        """As far as is known, on a runtime whose calls are rationed. Zero on any other."""
        if not self._context.runtime.may_be_very_slow:
            return 0.0
        alike = (x for x in self._files if self._warmed_up[x] and x.threads == point.threads)
        nearest = max(alike, key=lambda x: (x == point, x.elements), default=None)
        if nearest is None:
            return 0.0
        return self._warmed_up[nearest][-1].call_seconds * point.elements / nearest.elements

    def skip_if_slower_than(self, seconds: float, point: Point) -> None:
        if not self._loads[point] and (expected := self.call_seconds(point)) > seconds:
            reason = (
                f"By its smaller sizes, one call would take about {expected:.0f} s, which is more "
                "than timing.seconds. Tune it, or raise that."
            )
            self._ended[point] = Series(point=point, status="skipped", reason=reason)

    def library(self, point: Point) -> Path | None:
        return self._warmed_up[point][-1].library if self._warmed_up[point] else None

    def start(self, point: Point) -> None:
        """Start a process, unless the present one suits the point too."""
        model = self._files[point]
        wanted = model.path, self._context.setup_at(point, model, self._samples)
        if wanted != self._meant_for:
            self.unload()
            self._child, self._meant_for = self._context.start_host(timed=True), wanted

    def wait_until_started(self, point: Point) -> None:
        with self._failing_alone(point):
            if self._child:
                self._child.wait_until_ready()
                if any(card.kind == "cuda" for card in self._context.cards):
                    self._child.call(open_context)  # which is no part of a load's time or memory

    def warm_up(self, point: Point, turn_seconds: float) -> None:
        self.turns = []
        with self._failing_alone(point):
            if self._child and self._meant_for:
                if watch := self._watches.get(point):
                    watch.before_loading()
                if not self._is_loaded:
                    runtime = self._context.runtime
                    self._child.host(HostedVariant, runtime, *self._meant_for, self._samples)
                    self._is_loaded = True
                warmed_up = self._child.call_hosted(HostedVariant.warm_up, point, turn_seconds)
                self._warmed_up[point].append(warmed_up)
                if watch:
                    watch.after_warming_up()

    def take_turn(self, point: Point, seconds: float) -> None:
        with self._failing_alone(point):
            if self._child and self.runs_at(point):
                self.turns.append(self._child.call_hosted(HostedVariant.take_turn, seconds))
                if watch := self._watches.get(point):
                    watch.after_a_turn()

    def draw_energy(self, point: Point) -> None:
        with self._failing_alone(point):
            if self._child and (meter := self._context.meter) and not self.is_control:
                stretches = self._child.call_hosted(HostedVariant.draw_energy, meter)
                self._stretches[point].append(stretches)

    def keep(self, point: Point, rounds: Collection[int]) -> None:
        """End this load's rounds at the point, and let those count."""
        self._noise[point] += [turn.noise for turn in self.turns]
        self._loads[point].append(tuple(self.turns[index] for index in sorted(rounds)))

    def unload(self) -> None:
        if self._child:
            self._child.close()
        self._child, self._meant_for, self._is_loaded = None, None, False

    def series(self, point: Point, other_processes: int | None = None) -> Series:
        if point in self._ended:
            return self._ended[point]
        warm_ups, loads, noise = self._warmed_up[point], self._loads[point], self._noise[point]
        watch = self._watches.get(point)
        return Series(
            point=point,
            loads=tuple(loads),
            shapes=warm_ups[0].shapes,
            output_shapes=warm_ups[0].output_shapes,
            inferred_shapes=warm_ups[0].inferred_shapes,
            load_ms=statistics.median(each.load_ms for each in warm_ups),
            first_call_ms=statistics.median(each.first_call_ms for each in warm_ups),
            peak_memory_bytes=min(each.peak_memory_bytes for each in warm_ups),
            transfers_ms=warm_ups[-1].transfers_ms,
            observed=warm_ups[-1].observed,
            device_state=watch.state(other_processes) if watch else None,
            metered=self._metered(point),
            noise=Noise(
                other_cores=max(statistics.fmean(each.other_cores for each in noise), 0),
                waiting=statistics.fmean(each.waiting for each in noise),
                stolen=statistics.fmean(each.stolen for each in noise),
                repeated_rounds=len(noise) - sum(map(len, loads)),
            ),
        )

    def _metered(self, point: Point) -> Metered | None:
        meter, loads = self._context.meter, tuple(self._stretches[point])
        if not (meter and loads and all(loads)):  # a counter that failed once is not believed
            return None
        return Metered(source=meter.source, lag_seconds=meter.lag_seconds, loads=loads)

    @contextmanager
    def _failing_alone(self, point: Point) -> Iterator[None]:
        try:
            yield
        except QuantbenchError as error:
            if isinstance(error, OutOfMemory):
                reason = f"Memory ran out at {point.describe_size()} already."
                for larger in self._files:
                    untried = self.runs_at(larger) and not self._loads[larger]
                    if untried and _is_at_least(larger, point):
                        self._ended[larger] = Series(point=larger, status="skipped", reason=reason)
            self._ended[point] = Series(point=point, status="failed", reason=str(error))
            if isinstance(error, Crashed):
                self.unload()


def _is_at_least(point: Point, other: Point) -> bool:
    return (
        point.batch_size >= other.batch_size
        and point.concurrency >= other.concurrency
        and all(point.axes[name] >= size for name, size in other.axes.items())
    )
