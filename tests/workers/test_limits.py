"""Models that never end or outgrow their limits, and honest ones that look like them."""

from unittest.mock import Mock

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from quantbench.errors import BadModel, BadSpec, QuantbenchError, TimedOut
from quantbench.planning.dag import Job
from quantbench.planning.request import RunRequest
from quantbench.planning.validation import check_request
from quantbench.schema.assets import Model
from quantbench.schema.spec_reader import parse_spec
from quantbench.settings import Settings
from quantbench.storage.local import Store
from quantbench_cli.local import runner
from quantbench_workers.compress.calibration import activation_cache
from quantbench_workers.graph.io import load_model
from quantbench_workers.jobs import inspector, limits
from quantbench_workers.jobs.execute import execute
from quantbench_workers.measure.hosted import HostedVariant
from quantbench_workers.measure.reference import Reference
from quantbench_workers.models.check import inspect_model
from quantbench_workers.process import loops
from quantbench_workers.process.child import Child
from quantbench_workers.runtimes.base import Setup
from quantbench_workers.runtimes.onnxruntime.graph_runner import GraphRunner
from quantbench_workers.runtimes.registry import RUNTIMES
from tests.builders import Net
from tests.workers.harness import samples_of

FOR_EVER = np.int64(2**63 - 1)


def looping(
    trips="", condition=np.True_, goes_on=lambda body, going, _: body.op("Identity", going)
):
    net, body = Net(), Net(prefix="body_")
    body.input("trip", dtype=np.int64)
    going, value = body.input("going", dtype=bool), body.input("value", "batch", 16)
    graph = body.graph(goes_on(body, going, value), body.relu(value))
    start = net.linear(net.input("x", "batch", 16), 16, 16)
    return net.model(net.op("Loop", trips, condition, start, name="again", body=graph))


def while_not_huge(body, _going, value):
    """Always, which only running it shows."""
    return body.op("Less", body.op("ReduceMax", value, keepdims=0), np.float32(1e30))


UNDECIDED = looping(goes_on=while_not_huge)


def with_constant(make):
    net = Net()
    mean = net.op("ReduceMean", make(net), keepdims=0)
    return net.model(net.op("Add", net.linear(net.input("x", "batch", 16), 16, 16), mean))


def saved(model, folder):
    onnx.save(model, folder / "net.onnx")
    return folder / "net.onnx", "net.onnx", folder


def request_for(model, folder, store, **spec):
    found = inspect_model(*saved(model, folder))
    stored = Model(name="net", manifest=found.stored(store.borrow), summary=found.summary)
    return RunRequest(spec=parse_spec(spec), model=stored)


def always_true(body, *_):
    return body.op("Constant", value=numpy_helper.from_array(np.array(True)))


@pytest.mark.parametrize(
    "how", [{}, {"trips": FOR_EVER}, {"condition": "", "goes_on": always_true}]
)
def test_a_loop_that_cannot_end_is_refused_without_running_it(how, tmp_path):
    with pytest.raises(BadModel, match="never ends: its Loop 'again'"):
        inspect_model(*saved(looping(**how), tmp_path))


@pytest.mark.parametrize(
    "how",
    [
        {"trips": np.int64(10**9)},
        {"condition": np.False_},
        {"trips": FOR_EVER, "goes_on": while_not_huge},
        {"goes_on": lambda body, going, _: body.op("Not", going)},
    ],
)
def test_a_loop_that_may_end_is_accepted(how, tmp_path):
    assert inspect_model(*saved(looping(**how), tmp_path)).summary.operators["Loop"] == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda net, side: net.op("ConstantOfShape", [side, side]),
        lambda net, side: net.op("Expand", [1.0], net.op("Concat", [side], [side], axis=0)),
        lambda net, side: net.op("Tile", [[1.0]], [side, side]),
        lambda net, side: net.op("Mul", np.ones((side, 1)), np.ones((1, side))),
    ],
)
def test_a_constant_is_refused_only_past_the_limit(make, tmp_path):
    inspect_model(*saved(with_constant(lambda net: make(net, 32_768)), tmp_path))
    with pytest.raises(BadModel, match=r"\[40000, 40000\], which takes 6.0 GiB"):
        inspect_model(*saved(with_constant(lambda net: make(net, 40_000)), tmp_path))


@pytest.mark.parametrize(
    "model",
    [
        UNDECIDED,
        with_constant(lambda net: net.op("ConstantOfShape", [30_000, 30_000])),
    ],
    ids=["slow", "large"],
)
def test_an_upload_that_is_costly_to_run_loses_only_its_count(model, tmp_path, monkeypatch):
    found = inspect_model(*saved(model, tmp_path))
    if "Loop" in found.summary.operators:
        hastier = inspector._to_run_once(found.summary)._replace(seconds=0.5)
        monkeypatch.setattr(inspector, "_to_run_once", lambda _: hastier)

    makeup = inspector.ChildInspector(with_stats=True)._described(found, tmp_path).summary.makeup

    assert (makeup.layers, makeup.multiply_adds) == (1, None)


def test_a_local_run_has_the_deadline_of_a_workers_job(tmp_path, monkeypatch):
    monkeypatch.setenv("QUANTBENCH_JOB_HOURS", "0.00005")

    with runner.local_workspace() as workspace:
        request = request_for(UNDECIDED, tmp_path, workspace.store, variants=["fp32"])
        with pytest.raises(QuantbenchError, match="QUANTBENCH_JOB_HOURS"):
            runner.run_jobs(request, workspace)


def test_a_build_whose_loop_goes_on_fails_and_is_no_crash_to_try_again(tmp_path, monkeypatch):
    monkeypatch.setenv("QUANTBENCH_LOOP_SECONDS", "0.1")

    with runner.local_workspace() as workspace:
        request = request_for(UNDECIDED, tmp_path, workspace.store, variants=["int8"])
        outcome = execute(Job(kind="build", subject="int8"), request, {}, workspace)

    assert "QUANTBENCH_LOOP_SECONDS" in outcome.failure
    assert not outcome.crashed


def test_scoring_ends_when_one_call_of_a_loop_goes_on(tmp_path, monkeypatch):
    monkeypatch.setenv("QUANTBENCH_LOOP_SECONDS", "0.1")
    samples = samples_of(UNDECIDED, {"x": np.ones((2, 16), np.float32)}, tmp_path)
    hosted = RUNTIMES["onnxruntime-cpu"], tmp_path / "model.onnx", Setup(threads=1), samples

    with Child() as child:
        child.host(HostedVariant, *hosted)
        with pytest.raises(TimedOut, match=r"over 0\.1 seconds"):
            child.call_hosted(
                HostedVariant.record_outputs, Reference(tmp_path / "out", *hosted), ""
            )


def test_a_larger_models_loop_gets_longer(tmp_path, monkeypatch):
    monkeypatch.setattr(loops, "_MEGABYTES", 0.0001)
    monkeypatch.setattr(loops, "_seconds_in_this_child", lambda: 1)
    monkeypatch.setattr(loops, "signal", alarms := Mock())
    alarms.getsignal.return_value = alarms.SIG_DFL
    samples = samples_of(looping(np.int64(2)), {"x": np.ones((1, 16), np.float32)}, tmp_path)
    hosted = RUNTIMES["onnxruntime-cpu"], tmp_path / "model.onnx", Setup(threads=1), samples

    HostedVariant(*hosted).record_outputs(Reference(tmp_path / "out", *hosted), "")
    GraphRunner(tmp_path).load(load_model(hosted[1])).run(next(samples.batches()).feeds)

    in_scoring, _, in_a_build, _ = (call.args[1] for call in alarms.setitimer.call_args_list)
    assert in_scoring > in_a_build > 10  # its weights are 1,088 bytes


def test_activations_on_disk_count_as_scratch_space(tmp_path, monkeypatch):
    monkeypatch.setattr(activation_cache, "MEMORY_BYTES", 0)
    monkeypatch.setattr(limits, "_SECONDS_BETWEEN_CHECKS", 0)
    (folder := tmp_path / "of a build").mkdir()
    cache = activation_cache.ActivationCache(activation_cache.MemoryBudget(folder))

    def check():
        limits.JobLimits(Settings(job_scratch_gb=0.001), tmp_path).check()

    cache.append(np.zeros(600_000, np.int8))
    check()
    cache.append(np.zeros(600_000, np.int8))
    with pytest.raises(QuantbenchError, match=r"wrote 0.0012 GB.*JOB_SCRATCH_GB"):
        check()
    del cache
    check()


@pytest.mark.parametrize(
    ("sweep", "refusal"),
    [
        ({"batch_sizes": [1, 65536], "axes": {"length": [8, 2**24]}}, "length 16777216. Those"),
        ({"batch_sizes": [64], "axes": {"length": [2**20]}, "concurrency": [8]}, "concurrency 8"),
        ({"threads": [1024], "concurrency": [1024]}, "1,024 threads for each of 1,024"),
        ({"batch_sizes": [65536], "axes": {"length": [4096], "other": [4096]}}, None),
        ({"threads": [256], "concurrency": [64]}, None),
    ],
)
def test_a_sweeps_products_are_bounded_at_submission_and_not_in_a_stored_spec(
    sweep, refusal, tmp_path
):
    net = Net()
    outputs = [net.relu(net.input(f"by_{axis}", "batch", axis)) for axis in ("length", "other")]
    request = request_for(net.model(*outputs), tmp_path, Store(tmp_path), sweep=sweep)

    assert RunRequest.model_validate_json(request.model_dump_json()) == request
    if refusal is None:
        check_request(request)
    else:
        with pytest.raises(BadSpec, match=refusal):
            check_request(request)
