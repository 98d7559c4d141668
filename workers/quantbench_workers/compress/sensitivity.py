"""Where the accuracy went: each layer's error, and how much the model's output feels it."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np
import onnx_ir as ir

from quantbench.schema.result import LayerError
from quantbench_workers.compress.draft import Draft
from quantbench_workers.compress.fidelity import Fidelity, as_on_this_processor
from quantbench_workers.data.samples import Samples
from quantbench_workers.graph.editing import name_of, only_reader, operator
from quantbench_workers.graph.layers import find_layers
from quantbench_workers.metrics.sqnr import OutputNoise
from quantbench_workers.process import progress
from quantbench_workers.runtimes.onnxruntime.graph_runner import GraphRunner

SAMPLES = 8
_SECONDS = 60  # for trying layers one at a time; in a huge model the likeliest go first

# From the Drafts before and after a step, one in which it changed only the named layers.
Restriction = Callable[[Draft, Draft, Sequence[str]], Draft]


def layer_sensitivity(
    names: Collection[str], sqnr_alone: Callable[[str], float], deadline: float = math.inf
) -> dict[str, float]:
    """The output's SQNR with only that layer changed, worst first, for as many as time allows."""
    tracked = progress.track("Finding the layers that lose accuracy", names, len(names))
    alone = {name: sqnr_alone(name) for name in tracked if time.monotonic() < deadline}
    return dict(sorted(alone.items(), key=lambda item: item[1]))


def layer_errors(
    before: Draft,
    after: Draft,
    restrict: Restriction,
    samples: Samples,
    runner: GraphRunner,
    *,
    one_by_one: bool = True,
) -> list[LayerError]:
    """Judge the last step of `after`."""
    changed, untouched = after.reports[-1].changed, restrict(before, after, [])
    if not changed:
        return []
    so_far = _errors_so_far(untouched, after, samples, runner)
    levels = [so_far.get(name, 0.0) for name in changed]
    falls = dict(zip(changed, np.diff(levels, prepend=max(levels)), strict=True))
    fidelity = Fidelity(untouched.model, samples, runner)
    alone = layer_sensitivity(
        sorted(changed, key=falls.__getitem__) if one_by_one else [],
        lambda name: fidelity.of(restrict(before, after, [name])),
        time.monotonic() + _SECONDS,
    )
    return [
        LayerError(layer=name, so_far_db=so_far.get(name), alone_db=alone.get(name))
        for name in changed
    ]


def _errors_so_far(
    untouched: Draft, changed: Draft, samples: Samples, runner: GraphRunner
) -> dict[str, float]:
    outputs = {
        layer.name: name_of(_as_passed_on(layer.output)) for layer in find_layers(untouched.model)
    }
    streams = (
        runner.watch(model, filter(None, outputs.values()), samples, "Comparing layers")
        for model in (untouched.model, as_on_this_processor(changed))
    )
    noises = defaultdict[str, OutputNoise](partial(OutputNoise, by_channel=False))
    for wanted, got in zip(*streams, strict=True):
        for name in wanted.keys() & got.keys():
            if wanted[name].shape == got[name].shape:
                noises[name].add(wanted[name], got[name])
    return {layer: noises[name].sqnr_db for layer, name in outputs.items() if name in noises}


def _as_passed_on(value: ir.Value) -> ir.Value:
    """After any residual sum and activation: what a Relu discards is clipped on purpose."""
    for operators in (("Add",), ("Relu", "Clip")):
        reader = only_reader(value)
        if reader is not None and operator(reader) in operators:
            value = reader.outputs[0]
    return value
