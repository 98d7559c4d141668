"""The measure job, on a runtime that crashes on cue."""

from collections import Counter
from itertools import groupby

import pytest

from quantbench.analysis.conclude import conclude
from quantbench.planning.dag import Outcome
from quantbench.schema.spec_reader import parse_spec
from quantbench_cli.local.runner import local_workspace, read_request
from quantbench_workers.compress.build import build_variant
from quantbench_workers.measure.job import measure_target
from quantbench_workers.runtimes.registry import RUNTIMES
from tests.workers.doubles import Treacherous

CPU = "onnxruntime-cpu"


@pytest.fixture
def measure(workload, tmp_path, monkeypatch):
    def measure(crashing_batch, **spec):
        monkeypatch.setitem(RUNTIMES, CPU, Treacherous(crashing_batch, tmp_path / "calls"))
        spec = parse_spec({"variants": ["int8"], "timing": {"seconds": 0.1, "loads": 2}, **spec})
        with local_workspace() as workspace:
            files = workload / "model.onnx", workload / "evaluation.npz", None
            request = read_request(spec, *files, workspace)
            outcomes = {"build:int8": Outcome(output=build_variant("int8", request, workspace))}
            measured = measure_target(CPU, request, outcomes, workspace)
        return conclude(request, outcomes | {f"measure:{CPU}": Outcome(output=measured)})

    return measure


def test_a_build_says_whether_it_came_from_the_cache(workload, tmp_path, monkeypatch):
    monkeypatch.setenv("QUANTBENCH_HOME", str(tmp_path))
    spec = parse_spec({"variants": ["sparse-magnitude"]})
    with local_workspace() as workspace:
        request = read_request(spec, workload / "model.onnx", None, None, workspace)
        builds = [build_variant("sparse-magnitude", request, workspace) for _ in range(2)]

    assert [each.from_cache for each in builds] == [False, True]


def test_a_variant_that_crashes_its_process_fails_alone(measure):
    result = measure(crashing_batch=1, sweep={"batch_sizes": [1]})

    int8 = result.variant("int8")
    assert (int8.status, int8.file) == ("failed", None)
    assert "SIGSEGV" in int8.reason
    assert [(each.status, each.latency_ms) for each in int8.measurements] == [("failed", None)]
    assert (result.failure, result.recommendation.variant) == (None, "fp32")


def test_a_crash_at_one_size_keeps_the_others_and_turns_alternate(measure, tmp_path):
    result = measure(crashing_batch=8, sweep={"batch_sizes": [8, 2], "concurrency": [1]})

    assert [each.status for each in result.variant("int8").measurements] == ["failed", "ok"]
    assert [each.shapes["image"][0] for each in result.variant("fp32").measurements] == [8, 2]
    calls = [line.split() for line in (tmp_path / "calls").read_text().splitlines()]
    turns = [process for process, _ in groupby(pid for pid, batch in calls if batch == "2")]
    # Two variants, loaded twice, each in a process of its own. The scan of sizes takes no turns.
    assert sum(count > 1 for count in Counter(turns).values()) == 4
    assert len(turns) > 10
