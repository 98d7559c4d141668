"""Energy, from counters that stand in for RAPL's and NVML's."""

import math
import time
from contextlib import contextmanager

import pytest

from quantbench.analysis.energy import energy_of
from quantbench.analysis.speed import measurement_of
from quantbench.schema.evidence import Metered, Series, Stretch
from quantbench.schema.result import Point
from quantbench.schema.spec import Timing
from quantbench_workers.devices import energy
from quantbench_workers.devices.energy import Counter, Meter, meter_for
from quantbench_workers.measure import timing
from quantbench_workers.measure.runtime_context import ModelToLoad, RuntimeContext, context_for
from quantbench_workers.measure.timed_variant import TimedVariant
from quantbench_workers.runtimes.base import Engine, Staged
from quantbench_workers.runtimes.onnxruntime.cpu import OnnxRuntimeCpu
from tests.builders import classifier, images
from tests.workers.harness import samples_of
from tests.workers.runtimes.loading import planned, saved

POINT = Point(batch_size=4, threads=1, concurrency=1)
ZONES = {
    "intel-rapl:0": "package-0",
    "intel-rapl:0:0": "core",
    "intel-rapl:1": "package-1",
    "intel-rapl:2": "psys",
    "intel-rapl-mmio:0": "package-0",  # the same package, by another interface
}


@pytest.fixture
def powercap(tmp_path, monkeypatch):
    """Gives what sets every zone's counter, in joules. They wrap at 100."""

    def set_to(joules):
        for folder, name in ZONES.items():
            (zone := tmp_path / folder).mkdir(exist_ok=True)
            files = {"name": name, "energy_uj": joules * 10**6, "max_energy_range_uj": 10**8}
            for file, content in files.items():
                (zone / file).write_text(f"{content}\n")

    monkeypatch.setattr(energy, "_POWERCAP", tmp_path)
    return set_to


@pytest.mark.parametrize(("start", "end", "joules"), [(10, 17, 14), (98, 3, 10), (5, 5, None)])
def test_rapl_counts_each_package_once_and_across_a_wrap(powercap, start, end, joules):
    powercap(start)
    earlier = (meter := meter_for([])).read()
    powercap(end)

    assert meter.joules_between(earlier, meter.read()) == joules


def test_there_is_no_meter_unless_every_package_can_be_read(powercap, tmp_path):
    assert meter_for([]) is None
    powercap(1)
    (tmp_path / "intel-rapl:1" / "energy_uj").unlink()  # root, who runs CI, may read any file
    assert meter_for([]) is None


def test_the_processors_energy_is_never_given_for_an_accelerator(powercap, two_gpus, workspace):
    powercap(1)
    runtimes = "onnxruntime-cpu", "tensorrt", "torch-hpu"  # no NVML, and no card
    meters = [context_for(planned(each), workspace).meter for each in runtimes]

    assert [each and each.source for each in meters] == ["rapl", None, None]


class Machine(OnnxRuntimeCpu, Engine):
    """Its own child process and clock. A call takes 7 ms, and draws its file's name in watts."""

    now = joules = shown = 0.0
    breaks_at = math.inf

    @contextmanager
    def load(self, model, setup):
        self.watts = int(model.name)
        yield self

    def run(self, feeds):
        return {}

    def stage(self, batches):
        return Staged(self.call)

    def call(self):
        for _ in range(7):
            Machine.now, Machine.joules = Machine.now + 1e-3, Machine.joules + self.watts / 1e3
            if round(Machine.now * 1e3) % 100 == 0:  # as NVML's counter moves
                Machine.shown = Machine.joules
        return 0.007

    def microjoules(self):
        return round(Machine.shown * 1e6) if Machine.now < self.breaks_at else None


class InThisProcess:
    def host(self, factory, *arguments):
        self.hosted = factory(*arguments)

    def call_hosted(self, method, *arguments):
        return method(self.hosted, *arguments)

    def close(self):
        pass

    wait_until_ready = close


@pytest.fixture
def measure(tmp_path, monkeypatch):
    """Times variants of 300 W and 100 W, in turns that are shorter than the counter's steps."""
    samples = samples_of(classifier(), {"image": images(4)}, tmp_path)
    for clock in ("monotonic", "perf_counter"):
        monkeypatch.setattr(time, clock, lambda: Machine.now)
    monkeypatch.setattr(Machine, "is_on_host", False)  # or it would limit this process's memory
    monkeypatch.setattr(RuntimeContext, "start_host", lambda *_, **__: InThisProcess())

    def measure(loads):
        meter = Meter("nvml", (Counter(Machine().microjoules),), 0.1, 0.5)
        contexts = {watts: RuntimeContext(Machine(), meter=meter) for watts in ("300", "100")}
        everyone = [
            TimedVariant(context, {POINT: ModelToLoad(tmp_path / watts)}, samples)
            for watts, context in contexts.items()
        ]
        timing.time_variants(everyone, [POINT], Timing(loads=loads, seconds=0.3), seed=0)
        return [measurement_of(each.series(POINT), None, "", "", None) for each in everyone]

    return measure


@pytest.mark.parametrize("loads", [1, 3])
def test_each_variant_gets_its_own_energy_from_a_counter_that_moves_in_steps(measure, loads):
    for watts, timed in zip((300, 100), measure(loads), strict=True):
        joules, true = timed.energy.joules, watts * 0.007 / POINT.batch_size

        assert joules.low < true < joules.high
        assert (joules.value, timed.energy.watts) == pytest.approx((true, watts), rel=0.1)


def test_a_counter_that_fails_midway_costs_the_energy_and_not_the_timings(measure, monkeypatch):
    monkeypatch.setattr(Machine, "breaks_at", Machine.now + 4)

    for timed in measure(3):
        assert (timed.latency_ms.p50, "energy" in timed.model_dump()) == (7, False)


def test_the_meter_is_read_in_the_variants_own_process(tmp_path):
    samples = samples_of(classifier(), {"image": images(4)}, tmp_path)
    meter = Meter("rapl", (Counter(time.monotonic_ns),), lag_seconds=0, stretch_seconds=0.01)
    files = {POINT: ModelToLoad(saved(classifier(), tmp_path))}
    variant = TimedVariant(RuntimeContext(OnnxRuntimeCpu(), meter=meter), files, samples)
    try:
        variant.start(POINT)
        variant.wait_until_started(POINT)
        variant.warm_up(POINT, 0.001)
        variant.take_turn(POINT, 0.001)
        variant.keep(POINT, [0])
        variant.draw_energy(POINT)
    finally:
        variant.unload()

    [stretches] = variant.series(POINT).metered.loads
    assert [each.calls > 0 and each.joules > 0 for each in stretches] == [True, True]


def energy_from(*joules_by_load, point=POINT, lag_seconds=0):
    """Each load has two stretches, of ten calls in half a second."""
    loads = [[Stretch(calls=10, seconds=0.5, joules=each)] * 2 for each in joules_by_load]
    metered = Metered(source="nvml", lag_seconds=lag_seconds, loads=loads)
    return energy_of(Series(point=point, metered=metered)).joules


def test_the_interval_covers_the_loads_and_is_never_finer_than_the_counter():
    spread, alike = energy_from(36, 40, 44), energy_from(40, 40, 40, lag_seconds=0.1)

    assert (spread.value, alike.value) == (1, 1)
    assert spread.low < 0.9 < 1.1 < spread.high
    assert alike.high == pytest.approx(1.06, abs=0.005)


@pytest.mark.parametrize(
    ("phase", "axes", "joules"), [("prefill", {"prompt": 8}, 1 / 8), ("decode", {"context": 8}, 1)]
)
def test_a_language_models_is_for_each_token(phase, axes, joules):
    point = POINT.model_copy(update={"phase": phase, "axes": axes})
    assert energy_from(40, point=point).value == joules
