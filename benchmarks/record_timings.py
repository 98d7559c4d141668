"""Record this machine's own noise: one model timed again and again, as a schedule would.

python -m benchmarks.record_timings RUNS FILE [--busy] [--model MODEL]

Each run is the timing of a worker's measure job, with one load: the model, the reference workload
and the model's own copy, which stands for the last good file, each in a fresh process. Only the
scoring is done once for all. FILE gets the request, and then each run's raw evidence, for
benchmarks/alerts.py to replay. If it is there already, it is added to.

The default model is eight convolutions, and a run's five rounds are far fewer than a schedule's.
With --busy, other processes keep one core or more busy half of the time, in spells of 0.5 to 20 s.
"""

import argparse
import random
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import onnx

from benchmarks.harness.busy import load_that_comes_and_goes
from benchmarks.harness.models import conv_chain
from quantbench.planning.dag import Outcome, plan
from quantbench.planning.request import RunRequest
from quantbench.schema.spec_reader import parse_spec
from quantbench_cli.local.runner import local_workspace, read_request
from quantbench_workers.data.splits import scoring_samples
from quantbench_workers.devices.cpu import usable_cores
from quantbench_workers.devices.lock import holding
from quantbench_workers.jobs.execute import execute
from quantbench_workers.measure.controls import reference_workload
from quantbench_workers.measure.runtime_context import ModelToLoad, context_for
from quantbench_workers.measure.timed_variant import TimedVariant
from quantbench_workers.measure.timing import time_variants
from quantbench_workers.workspace import Workspace

# Five rounds in one load. That is far less than the defaults, so hundreds of runs take minutes.
TIMING = {"loads": 1, "seconds": 0.6, "precision": 100}
SPEC = {"variants": [], "sweep": {"batch_sizes": [1]}, "timing": TIMING}


def runs_of(model: Path, request: RunRequest, workspace: Workspace) -> Iterator[Outcome]:
    spec, samples = request.spec, scoring_samples(request, workspace)
    whole = execute(plan(spec)[0], request, {}, workspace)
    if whole.failure:
        raise SystemExit(whole.failure)
    context, (point,) = context_for(spec.targets[0], workspace), spec.sweep.points(usable_cores())
    while True:
        own, copy = (TimedVariant(context, {point: ModelToLoad(model)}, samples) for _ in range(2))
        reference = reference_workload(context, [point], workspace)
        with holding(workspace.lock_dir, [], to_time=True):
            time_variants([own, reference, copy], [point], spec.timing, spec.seed)
        seen = {"series": (own.series(point),), "earlier_series": (copy.series(point),)}
        fp32 = whole.output.variants["fp32"].model_copy(update=seen | {"profiles": ()})
        timed = {"variants": {"fp32": fp32}, "reference": (reference.series(point),)}
        yield Outcome(output=whole.output.model_copy(update=timed))


def record(runs: int, file: Path, model: Path | None, *, busy: bool) -> None:
    with local_workspace() as workspace, file.open("a") as lines, ExitStack() as others:
        if model is None:
            model = workspace.new_folder() / "chain.onnx"
            onnx.save(conv_chain(8, channels=32, side=48), model)
        request = read_request(parse_spec(SPEC), model, None, None, workspace)
        if not lines.tell():
            print(request.model_dump_json(), file=lines)
        if busy:
            others.enter_context(load_that_comes_and_goes(usable_cores(), random.getrandbits(32)))
        for outcome in islice(runs_of(model, request, workspace), runs):
            print(outcome.model_dump_json(), file=lines, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=int)
    parser.add_argument("file", type=Path)
    parser.add_argument("--busy", action="store_true", help="beside load that comes and goes")
    parser.add_argument("--model", type=Path, help="in place of eight convolutions")
    asked, started = parser.parse_args(), time.monotonic()
    record(asked.runs, asked.file, asked.model, busy=asked.busy)
    print(f"Recorded {asked.runs} runs in {time.monotonic() - started:.0f} s.")
