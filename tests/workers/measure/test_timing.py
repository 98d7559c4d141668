"""How rounds and loads are dealt, with variants whose times are scripted."""

from dataclasses import replace
from itertools import cycle, repeat
from types import SimpleNamespace

import pytest

from quantbench.schema.evidence import Turn
from quantbench.schema.result import Noise, Point
from quantbench.schema.spec import Timing
from quantbench_workers.devices.monitor import CardMonitor
from quantbench_workers.measure import timing
from quantbench_workers.measure.hosted import HostedVariant, WarmedUp
from quantbench_workers.measure.runtime_context import ModelToLoad, RuntimeContext
from quantbench_workers.measure.timed_variant import TimedVariant
from quantbench_workers.runtimes.onnxruntime.cpu import OnnxRuntimeCpu

POINT = Point(batch_size=1, threads=1, concurrency=1)
NO_SAMPLES = SimpleNamespace(fed_to=lambda inputs: None)


class ScriptedChild:
    """Stands in for a child process, and for the clock, which only its turns move."""

    now = 0.0

    def __init__(self, ms, waiting):
        self.ms, self.waiting = ms, waiting

    def call_hosted(self, method, *arguments):
        if method is HostedVariant.warm_up:
            return WarmedUp(
                shapes={}, output_shapes={}, load_ms=1, first_call_ms=1, peak_memory_bytes=1
            )
        ScriptedChild.now += arguments[0]
        waiting = next(self.waiting)
        ms = self.ms / (1 - waiting)
        return Turn(calls_ms=[ms], calls_per_second=1000 / ms, noise=Noise(waiting=waiting))

    def host(self, *_):
        pass

    wait_until_ready = close = host


def scripted(start):
    return type("Scripted", (RuntimeContext,), {"start_host": lambda *_, **__: start()})(
        OnnxRuntimeCpu()
    )


@pytest.fixture
def time_against_a_steady_baseline(monkeypatch):
    monkeypatch.setattr(timing.time, "monotonic", lambda: ScriptedChild.now)

    def time(ms_by_load, waiting=(0,), **settings):
        loads, waits = cycle(ms_by_load), cycle(waiting)
        starts = lambda: ScriptedChild(10, repeat(0)), lambda: ScriptedChild(next(loads), waits)
        everyone = [
            TimedVariant(scripted(start), {POINT: ModelToLoad("file")}, NO_SAMPLES)
            for start in starts
        ]
        timing.time_variants(everyone, [POINT], Timing(**settings), seed=0)
        return everyone[1].series(POINT)

    return time


def test_loads_go_on_until_the_interval_is_tight_or_the_budget_ends(time_against_a_steady_baseline):
    def loads(ms_by_load, **settings):
        return len(time_against_a_steady_baseline(ms_by_load, **settings).loads)

    assert loads([5], seconds=100) == 3
    assert 3 < loads([5, 5.07, 4.93], seconds=100) < 10
    assert loads([5, 8, 3], seconds=9) == pytest.approx(9, abs=1)


def test_a_disturbed_round_is_repeated_and_does_not_count(time_against_a_steady_baseline):
    calm = time_against_a_steady_baseline([5])
    disturbed = time_against_a_steady_baseline([5], waiting=[0, 0, 0.5])

    assert {turn.calls_ms for load in disturbed.loads for turn in load} == {(5,)}
    assert len(disturbed.loads[0]) == pytest.approx(len(calm.loads[0]), abs=1)
    assert calm.noise.repeated_rounds == 0 < disturbed.noise.repeated_rounds


def test_a_machine_that_is_never_calm_still_gives_figures(time_against_a_steady_baseline):
    series = time_against_a_steady_baseline([5], waiting=[0] + [0.5] * 60)
    assert series.status == "ok"
    assert min(map(len, series.loads)) >= 5


def test_a_gain_that_is_not_proved_earns_a_few_more_loads(
    time_against_a_steady_baseline, monkeypatch
):
    monkeypatch.setattr(timing, "_is_tight", lambda *_: True)  # the other reason to go on

    def loads(ms_by_load):
        return len(time_against_a_steady_baseline(ms_by_load, seconds=0.01, loads=2).loads)

    assert (loads([5]), loads([10, 11]), loads([4, 6]), loads([2, 30])) == (2, 2, 3, 6)


def test_a_cards_context_is_opened_before_the_load_is_timed_and_its_memory_read(
    two_gpus, monkeypatch
):
    child, steps = ScriptedChild(1, repeat(0)), []
    child.call = child.host = lambda function, *_: steps.append(function.__name__)
    monkeypatch.setattr(CardMonitor, "before_loading", lambda _: steps.append("reading"))
    context = replace(scripted(lambda: child), cards=two_gpus[:1])
    variant = TimedVariant(context, {POINT: ModelToLoad("file")}, NO_SAMPLES)

    timing.time_variants([variant], [POINT], Timing(loads=1, seconds=0.01), seed=0)

    assert steps == ["open_context", "reading", "HostedVariant"]
