"""How many of a great many samples a step can learn from, in its time and on this disk."""

import shutil
import time
from typing import NamedTuple

import onnx_ir as ir

from quantbench.record import Record
from quantbench.settings import load_settings
from quantbench_workers.compress.checkpoints import packed, unpacked
from quantbench_workers.compress.context import Context
from quantbench_workers.data.samples import Samples
from quantbench_workers.graph.editing import is_constant, name_of
from quantbench_workers.graph.layers import find_layers
from quantbench_workers.runtimes.onnxruntime.graph_runner import GraphRunner

ALWAYS_TAKEN = 2000  # so that with no more than these, no clock has a say in the file
_TRIED = 16
_PASSES = 10  # learning from a sample takes about as long as running the model on it this often
_TENSORS_HELD = 6  # a layer's input, its output and a shortcut, in each of two networks
_SHARE = 0.5  # of the time, of the free disk, and of a job's scratch space


class Allowance(Record):
    count: int
    remedy: str


class Afforded(NamedTuple):
    samples: Samples
    notes: tuple[str, ...] = ()


def affordable(
    samples: Samples,
    model: ir.Model,
    runner: GraphRunner,
    context: Context,
    seconds: float,
    *,
    holds_activations: bool,
) -> Afforded:
    if samples.count <= ALWAYS_TAKEN:
        return Afforded(samples)
    if saved := context.checkpoints.load("allowance"):  # a resumed step needs the same samples
        allowed = unpacked(Allowance, saved["allowance"])
    else:
        seconds_each, bytes_each = _cost_of_one(samples, model, runner, holds_activations)
        free, scratch = shutil.disk_usage(context.scratch).free, load_settings().job_scratch_gb
        fitting, remedy = min(
            (seconds / (_PASSES * seconds_each), "raise its seconds"),
            (free / bytes_each, "free disk space in the data directory"),
            (scratch * 1e9 / bytes_each, "raise QUANTBENCH_JOB_SCRATCH_GB"),
        )
        count = int(max(min(_SHARE * fitting, samples.count), ALWAYS_TAKEN))
        allowed = Allowance(count=count, remedy=remedy)
        context.checkpoints.save("allowance", {"allowance": packed(allowed)})
    if allowed.count == samples.count:
        return Afforded(samples)
    note = f"It took {allowed.count:,} of {samples.count:,} samples. For more, {allowed.remedy}."
    return Afforded(samples.at_most(allowed.count, context.seed), (note,))


def _cost_of_one(
    samples: Samples, model: ir.Model, runner: GraphRunner, holds_activations: bool
) -> tuple[float, float]:
    """The seconds to read a sample and run it, and the bytes that are kept of it."""
    layers = (x for x in find_layers(model) if x.node.graph is model.graph)
    names = {name_of(x.input) for x in layers if holds_activations and not is_constant(x.input)}
    few, largest = samples.at_most(_TRIED * samples.binding.natural_batch), 0
    ends = []
    for tensors in runner.watch(model, names, few, "Timing a few samples"):
        largest += max((each.nbytes for each in tensors.values()), default=0)
        ends.append(time.perf_counter())
    inputs = sum(each.nbytes for batch in few.batches() for each in batch.feeds.values())
    # The first call is left out, since it loads the model.
    seconds = (ends[-1] - ends[0]) * len(ends) / max(len(ends) - 1, 1)
    held = 2 * inputs + _TENSORS_HELD * largest
    return max(seconds / few.count, 1e-9), max(held / few.count, 1)
