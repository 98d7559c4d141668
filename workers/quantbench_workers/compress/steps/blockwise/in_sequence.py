"""Round a model's products one after another, so that only one's statistics are held at a time."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from quantbench.schema.options.schemes import Scheme
from quantbench_workers.arrays import Array
from quantbench_workers.compress.calibration.activation_cache import MemoryBudget
from quantbench_workers.compress.calibration.moments import LARGEST_USABLE
from quantbench_workers.compress.calibration.sequential import SequentialRunner
from quantbench_workers.compress.checkpoints import within
from quantbench_workers.compress.context import Context
from quantbench_workers.compress.plans import BlockWeight
from quantbench_workers.compress.steps.blockwise.rounding import (
    Hessian,
    round_by_gptq,
    round_to_nearest,
)
from quantbench_workers.data.samples import Samples
from quantbench_workers.graph.editing import name_of
from quantbench_workers.graph.io import release_weights
from quantbench_workers.graph.layers import Layer, find_layers
from quantbench_workers.process import progress
from quantbench_workers.runtimes.onnxruntime.graph_runner import GraphRunner

_TOKENS_AT_ONCE = 2048  # a matrix product is only efficient on many
_TOKENS_ALIKE = 20  # those of one text share its subject, and tell about as much as one


@dataclass(frozen=True)
class Pass:
    stage: str  # as progress shows it. It also names the checkpoints
    schemes: Mapping[str, Scheme]  # by layer
    samples: Samples
    # Whether each layer takes its inputs from the rounded layers before it, and makes up for them.
    corrects: bool


def round_in_sequence(
    model: ir.Model, plan: Pass, context: Context, runner: GraphRunner
) -> dict[str, BlockWeight]:
    calls = (batch.feeds for batch in plan.samples.batches())
    exact = SequentialRunner(model, calls, runner, MemoryBudget(context.scratch))
    edited = model.clone()
    actual = exact.twin(edited) if plan.corrects else exact
    rounded: dict[str, BlockWeight] = {}
    earlier: list[tuple[Layer, ir.Value]] = []
    by_input = defaultdict[str, list[Layer]](list)
    for layer in find_layers(edited):
        if layer.name in plan.schemes:
            by_input[name_of(layer.input)].append(layer)
    for name, layers in progress.track(plan.stage, by_input.items(), len(by_input)):
        for stream in {exact, actual}:
            stream.reach([name], lambda: None)
        key = f"{plan.stage} {name}"
        if saved := context.checkpoints.load(key):
            made = {x.name: BlockWeight(**within(saved, f"{x.name}:")) for x in layers}
        else:
            made = _round_together(
                layers, plan.schemes, _inputs(exact, actual, name), plan.samples.count
            )
            fields = {f"{x}:{y}": z for x in made for y, z in made[x]._asdict().items()}
            context.checkpoints.save(key, fields)
        rounded |= made
        for layer in layers if plan.corrects else ():
            layer.set_rows(made[layer.name].rows(layer.row_length))
            earlier.append((layer, layer.weight))
        for layer, weight in [each for each in earlier if actual.has_passed(each[0].node)]:
            weight.const_value = None  # or all would be held in float to the end
            earlier.remove((layer, weight))
        release_weights(model)
    return rounded


def _inputs(
    exact: SequentialRunner, actual: SequentialRunner, name: str
) -> Iterator[tuple[Array, Array | None]]:
    """Rows of the layer's inputs, and by how much the float model's differ from them."""
    held: list[Array] = []
    for call in range(exact.calls):
        both = np.stack([each.read([name], call)[name] for each in dict.fromkeys([actual, exact])])
        if both.size and max(both.max(), -both.min()) < LARGEST_USABLE:
            held.append(both.reshape(len(both), -1, both.shape[-1]))
        if held and (sum(x.shape[1] for x in held) >= _TOKENS_AT_ONCE or call == exact.calls - 1):
            inputs, *wanted = np.concatenate(held, axis=1)
            yield inputs, wanted[0] - inputs if wanted else None
            held = []


def _round_together(
    layers: Sequence[Layer],
    schemes: Mapping[str, Scheme],
    inputs: Iterator[tuple[Array, Array | None]],
    samples: int,
) -> dict[str, BlockWeight]:
    width, tokens = layers[0].row_length, 0
    moment, drift = np.zeros((2, width, width), np.float32)
    for rows, missing in inputs:
        tokens += len(rows)
        moment += rows.T @ rows
        if missing is not None:
            drift += rows.T @ missing
    if not moment.any():
        return {x.name: round_to_nearest(x.rows(), schemes[x.name]) for x in layers}
    hessian, made = Hessian(moment, max(samples, tokens / _TOKENS_ALIKE)), {}
    for layer in layers:
        rows = layer.rows()
        pruned = rows == 0 if 2 * np.count_nonzero(rows) <= rows.size else None
        if drift.any():  # the weights that best give the float model's outputs from these inputs
            rows = rows + hessian.solve(drift @ rows.T).T
        made[layer.name] = round_by_gptq(rows, schemes[layer.name], hessian, pruned)
    return made
