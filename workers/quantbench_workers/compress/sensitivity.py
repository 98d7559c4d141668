"""Where the accuracy went: each layer's error, and how much the model's output feels it."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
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
from quantbench_workers.runtimes.onnxruntime.graph_runner import Rig

SAMPLES = 8
_SECONDS = 60  # for trying layers one at a time; in a huge model the likeliest go first

# From the Drafts before and after a step, one in which it changed only the named layers.
Restriction = Callable[[Draft, Draft, Sequence[str]], Draft]


def layer_errors(
    before: Draft,
    after: Draft,
    restrict: Restriction,
    samples: Samples,
    rig: Rig,
    *,
    one_by_one: bool = True,
) -> list[LayerError]:
    """Judge the last step of `after`."""
    changed, untouched = after.reports[-1].changed, restrict(before, after, [])
    if not changed:
        return []
    so_far = _errors_so_far(untouched, after, samples, rig)
    levels = [so_far.get(name, 0.0) for name in changed]
    falls = dict(zip(changed, np.diff(levels, prepend=max(levels)), strict=True))
    fidelity = Fidelity(untouched.model, samples, rig)
    deadline, alone = time.monotonic() + _SECONDS, {}
    likeliest_first = sorted(changed, key=falls.__getitem__)
    for name in progress.track("Weighing each layer's error", likeliest_first, len(changed)):
        if one_by_one and time.monotonic() < deadline:
            alone[name] = fidelity.of(restrict(before, after, [name]))
    return [
        LayerError(layer=name, so_far_db=so_far.get(name), alone_db=alone.get(name))
        for name in changed
    ]


def _errors_so_far(
    untouched: Draft, changed: Draft, samples: Samples, rig: Rig
) -> dict[str, float]:
    outputs = {
        layer.name: name_of(_as_passed_on(layer.output)) for layer in find_layers(untouched.model)
    }
    streams = (
        rig.watch(model, filter(None, outputs.values()), samples, "Comparing layers")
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
