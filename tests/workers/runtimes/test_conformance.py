"""One suite for every runtime: those that are here, those on hardware, and some that are wrong."""

import json
from contextlib import contextmanager

import pytest

from quantbench.schema.options.targets import device_kinds
from quantbench_workers.devices.discovery import every_card
from quantbench_workers.jobs.conformance import conform, self_test
from quantbench_workers.process.child import Child
from quantbench_workers.runtimes.base import Engine, Staged
from quantbench_workers.runtimes.onnxruntime.cpu import OnnxRuntimeCpu
from quantbench_workers.runtimes.onnxruntime.gpu import OnnxRuntimeCuda
from quantbench_workers.runtimes.onnxruntime.session import CPU
from quantbench_workers.runtimes.registry import RUNTIMES, Available, probe
from tests.support import quantbench
from tests.workers.runtimes.loading import planned, setup_for

ON_ACCELERATORS = [name for name in RUNTIMES if device_kinds(name) != ("cpu",)]
WITH_GRAPHS = [
    (x, {"cuda_graph": True}) for x in ON_ACCELERATORS if "cuda_graph" in planned(x).options
]
ON_GAUDI = [("torch-hpu", {"graphs": True}), ("torch-hpu", {"mode": "eager"})]


def failures(checks):
    return {each.name: each.detail for each in checks if each.status == "failed"}


def test_the_self_test_passes_on_all_that_runs_here_and_says_what_the_rest_lacks():
    done = quantbench("doctor", "--self-test", "--json")

    report = json.loads(done.stdout)
    assert done.returncode == 0, report
    runtimes = {each["name"]: each for each in report["runtimes"]}
    for name in ("onnxruntime-cpu", "openvino-cpu", "torch-cpu", "tvm-cpu"):
        assert [check["status"] for check in runtimes[name]["checks"]] == ["passed"] * 5
    for each in [*report["runtimes"], *report["devices"]]:
        assert each["available"] or (each["reason"] and "checks" not in each)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "options"), [*((name, {}) for name in ON_ACCELERATORS), *WITH_GRAPHS, *ON_GAUDI]
)
@pytest.mark.timeout(1200)
def test_on_hardware(name, options, workspace):
    if not isinstance(found := _probe_without_opening_the_device_here(name), Available):
        pytest.skip(found.reason)
    assert failures(self_test(planned(name, **options), found, workspace)) == {}


def _probe_without_opening_the_device_here(name):
    if not every_card():
        return probe(name)
    with Child() as child:
        return child.call(probe, name)


@pytest.mark.parametrize("cuda_graph", [False, True])
def test_tensorrt_against_its_double(tensorrt, cuda_graph, workspace):
    setup = setup_for("tensorrt", options={"cuda_graph": cuda_graph}, cache=workspace.cache)
    checks = conform(RUNTIMES["tensorrt"], probe("tensorrt"), setup, True, workspace)

    assert [(each.status, each.detail) for each in checks if each.status != "passed"] == []
    assert checks[-1].detail.endswith("2 were eligible, and 2 were chosen")


class BoundOnTheCpu(OnnxRuntimeCuda):
    """The GPU providers' own code, with the one provider that can run here."""

    memory = ("cpu", -1)

    def providers(self, model, setup, *, captures):
        return {CPU: {}}


@pytest.mark.parametrize("cuda_graph", [False, True])
def test_io_binding_with_the_real_onnxruntime(cuda_graph, workspace, own_environment):
    setup = setup_for("onnxruntime-cuda", options={"cuda_graph": cuda_graph, "strict": False})
    checks = conform(BoundOnTheCpu(), probe("onnxruntime-cpu"), setup, True, workspace)
    assert [each.status for each in checks] == ["passed"] * 5, checks


class Faulty(OnnxRuntimeCpu, Engine):
    def __init__(self, fault):
        self.fault = fault

    @contextmanager
    def load(self, model, setup):
        self.behind = []
        with super().load(model, setup) as self.engine:
            yield self

    def run(self, feeds):
        while self.behind:
            self.engine.run(self.behind.pop())
        y = self.engine.run(feeds)["y"]
        return {"y": {"rounds": y.round(1), "one sample": y[:1]}.get(self.fault, y)}

    def stage(self, batches):
        if self.fault == "launches only":
            return Staged(lambda: self.behind.append(batches[0]) or 1e-6)
        return super().stage(batches)

    def profile(self, model, setup, feeds):
        kernels = super().profile(model, setup, feeds)
        claims = {"blind": {"precision": "fp32"}, "boasts": {"sparse": "chosen"}}
        return [each._replace(**claims.get(self.fault, {})) for each in kernels]


@pytest.mark.parametrize(
    ("fault", "caught_by"),
    [
        ("rounds", "outputs match"),
        ("one sample", "batch size takes effect"),
        ("launches only", "timing waits for the device"),
        ("blind", "int8 kernels are detected"),
        ("boasts", "sparse kernels are detected"),
    ],
)
def test_each_check_catches_its_fault(fault, caught_by, workspace):
    setup = setup_for("onnxruntime-cpu")
    checks = conform(Faulty(fault), probe("onnxruntime-cpu"), setup, True, workspace)
    assert caught_by in failures(checks)
