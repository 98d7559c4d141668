"""Trials a minute on one convolution: ours on all cores and on one, and MetaSchedule's defaults.

python benchmarks/tuning_rate.py [TRIALS]

Both tune the same kernel from nothing, in a new process. Each side's start is part of its time.

MetaSchedule has its default builder and search, with 300 s to build in.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx.parser
import psutil

from common import print_table
from quantbench.planning.dag import Job, Outcome, tuning_slice
from quantbench.planning.request import RunRequest
from quantbench.schema.kernel_tuning import ExtractedTasks
from quantbench.schema.spec_reader import parse_spec
from quantbench_cli.local.kernel_tuning import LocalTuning
from quantbench_cli.local.runner import local_workspace, read_request
from quantbench_workers.jobs.execute import execute
from quantbench_workers.process import progress
from quantbench_workers.workspace import Workspace

LAYER = """
<ir_version: 8, opset_import: ["": 17]>
layer (float[1, 64, 56, 56] x) => (float[1, 64, 56, 56] y) {
    [conv] sums = Conv <pads = [1, 1, 1, 1]> (x, w)
    y = Relu(sums)
}
"""
# Its builder needs longer than its default of 30 s only to start.
PEER = """
import os, sys, tvm
from tvm.s_tir import meta_schedule as ms
kernel, folder, trials, cores = tvm.ir.load_json(open(sys.argv[1]).read()), *sys.argv[2:]
cpu = tvm.target.codegen.llvm_get_system_cpu()
target = tvm.target.Target({"kind": "llvm", "mcpu": cpu, "num-cores": int(cores)})
builder = ms.builder.LocalBuilder(max_workers=int(cores), timeout_sec=300)
database = ms.tune_tir(kernel, target, folder, int(trials), builder=builder,
                       num_tuning_cores=int(cores), seed=1)
seconds = [min(map(float, each.run_secs)) for each in database.get_all_tuning_records()]
print(len(seconds), min(seconds) * 1e3)
"""


def row(name: str, tune: Callable[[], tuple[int, float]]) -> list[object]:
    psutil.cpu_percent(percpu=True)
    started = time.perf_counter()
    trials, best_ms = tune()
    seconds, busy = time.perf_counter() - started, psutil.cpu_percent(percpu=True)
    shares = ", ".join(f"{busy[core]:.0f}%" for core in sorted(os.sched_getaffinity(0)))
    return [
        name,
        trials,
        f"{seconds:.0f}",
        f"{trials / seconds * 60:.0f}",
        shares,
        f"{best_ms:.2f}",
    ]


def surveyed(request: RunRequest, workspace: Workspace) -> ExtractedTasks:
    """Only the convolution, without the transposes around it."""
    survey = execute(Job(kind="survey", subject="tvm-cpu"), request, {}, workspace).output
    return survey.model_copy(
        update={"tasks": tuple(x for x in survey.tasks if x.name == "conv, fp32")}
    )


def ours(survey: ExtractedTasks, request: RunRequest, workspace: Workspace) -> tuple[int, float]:
    tuning = LocalTuning("tvm-cpu", request.spec.tune, survey, workspace.new_folder())
    job = tuning.start(tuning_slice("tvm-cpu", survey, 1))
    with progress.listening(tuning.note):
        outcomes = {job.after[0]: Outcome(output=survey)}
        execute(job, request, outcomes, workspace, history=tuning.history())
    standing = tuning.budget().status()
    return standing.trials, standing.tasks[0].best_ms


def theirs(survey: ExtractedTasks, trials: int, workspace: Workspace) -> tuple[int, float]:
    kernel = workspace.store.path(survey.kernels.files[survey.tasks[0].key])
    cores = len(os.sched_getaffinity(0))
    command = [sys.executable, "-c", PEER, kernel, workspace.new_folder(), trials, cores]
    # As we do for ourselves, or TVM would keep it to one core.
    env = os.environ | {"TVM_BIND_THREADS": "0", "TVM_NUM_THREADS": str(cores)}
    said = subprocess.run(
        list(map(str, command)), env=env, capture_output=True, text=True, check=True
    )
    count, best_ms = said.stdout.split()[-2:]
    return int(count), float(best_ms)


def main(trials: str = "192") -> None:
    model = onnx.parser.parse_model(LAYER)
    weights = np.random.default_rng(0).standard_normal((64, 64, 3, 3), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    tune = {"trials": int(trials), "patience": int(trials)}
    spec = parse_spec({"variants": [], "sweep": {"batch_sizes": [1]}, "tune": tune})
    with tempfile.TemporaryDirectory() as folder, local_workspace() as workspace:
        onnx.save(model, path := Path(folder, "layer.onnx"))
        request = read_request(spec, path, None, None, workspace)
        survey = surveyed(request, workspace)
        rows = [
            row("MetaSchedule", lambda: theirs(survey, int(trials), workspace)),
            row("quantbench", lambda: ours(survey, request, workspace)),
        ]
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        survey = surveyed(request, workspace)
        rows.append(row("quantbench, one core", lambda: ours(survey, request, workspace)))
    print_table(("Tuner", "Trials", "Seconds", "Trials a minute", "Cores busy", "Best (ms)"), rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
