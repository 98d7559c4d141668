"""Measure what rounding each layer alone does to the model's output."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from quantbench_workers.compress.checks.sensitivity import FINDING
from quantbench_workers.compress.context import Context
from quantbench_workers.compress.plans import BlockWeight
from quantbench_workers.data.samples import Samples
from quantbench_workers.graph.editing import name_of
from quantbench_workers.graph.io import release_weights
from quantbench_workers.graph.layers import find_layers
from quantbench_workers.process import progress
from quantbench_workers.scoring.scorer import scorer_for


def sqnr_alone(
    model: ir.Model, rounded: Mapping[str, BlockWeight], samples: Samples, context: Context
) -> dict[str, float]:
    """The weights become inputs, so that one session serves every trial, and copies none."""
    opened, batches = model.clone(), list(samples.for_trials().batches())
    layers = [layer for layer in find_layers(model) if layer.name in rounded]
    exact = {}
    for name in (name_of(layer.weight) for layer in layers):
        weight = opened.graph.initializers.pop(name)
        assert weight.const_value is not None
        exact[name], weight.const_value = weight.const_value.numpy(), None
        weight.dtype, weight.shape = ir.DataType.FLOAT, ir.Shape(exact[name].shape)
        opened.graph.inputs.append(weight)
    session, levels = context.runner().load(opened), {}
    references = [session.run_all(batch.feeds | exact) for batch in batches]
    for layer in progress.track(FINDING, layers, len(layers)):
        if not (saved := context.checkpoints.load(key := f"alone {layer.name}")):
            own = layer.from_rows(rounded[layer.name].rows(layer.row_length))
            changed = exact | {name_of(layer.weight): np.ascontiguousarray(own)}
            scorer = scorer_for(samples)
            for batch, reference in zip(batches, references, strict=True):
                scorer.add_for_sqnr(batch, reference, session.run_all(batch.feeds | changed))
            saved = {"db": np.array(scorer.sqnr_db)}
            context.checkpoints.save(key, saved)
        levels[layer.name] = float(saved["db"])
    exact.clear()
    release_weights(model)
    return levels


def most_harmful(levels: Mapping[str, float], sizes: Mapping[str, int], share: float) -> set[str]:
    """The layers that add the most noise for their size, up to a share of all the weights."""
    chosen, room = set(), share * sum(sizes.values())
    for name in sorted(levels, key=lambda name: -(10 ** (-levels[name] / 10)) / sizes[name]):
        if sizes[name] <= room:
            room -= sizes[name]
            chosen.add(name)
    return chosen
