"""What a model has to compress: its multiply-adds, and how much 2:4 could cover."""

import math
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx_ir as ir

from quantbench.errors import QuantbenchError
from quantbench.schema.assets import PAST, ModelStats, ModelSummary
from quantbench_workers.arrays import Tensors
from quantbench_workers.compress.steps.prune.eligibility import obstacle_to_pruning
from quantbench_workers.data.decoder_inputs import empty_cache, step_inputs
from quantbench_workers.data.random_inputs import random_samples
from quantbench_workers.graph.editing import Inserter, name_of
from quantbench_workers.graph.io import load_model
from quantbench_workers.graph.layer_index import LayerIndex, is_layer
from quantbench_workers.graph.layers import find_layers
from quantbench_workers.graph.other_weights import other_weights
from quantbench_workers.graph.passes.name_everything import name_everything
from quantbench_workers.graph.passes.prepare import flatten_and_name, lift_constants, prepare
from quantbench_workers.runtimes.onnxruntime.graph_runner import GraphRunner

Shape = list[int]


def model_stats(
    path: Path, summary: ModelSummary, scratch: Path, *, runs: bool = True
) -> ModelStats:
    """Unless it `runs` the model, it has no multiply-adds."""
    model = load_model(path)
    flatten_and_name(model)
    lift_constants(model)
    layer_index = LayerIndex(model)
    kinds = {name_of(x): layer_index.weights_of(x) for x in model.graph.all_nodes() if is_layer(x)}
    if other_weights(model):  # those of an Einsum, say, become a layer's only when it is prepared
        with suppress(QuantbenchError):
            model = prepare(model.clone())
    layers = find_layers(model)
    prunable = {layer.name: layer.size for layer in layers if not obstacle_to_pruning(layer)}
    work, shapes = dict[str, int](), dict[str, tuple[int, ...]]()
    if runs:
        with suppress(QuantbenchError):
            feeds, batch = _one_call(summary, scratch)
            work = _multiply_adds(model, feeds, GraphRunner(scratch), batch)
            shapes = {name: x.shape for name, x in feeds.items() if not name.startswith(PAST)}
    total = sum(work.values())
    return ModelStats(
        multiply_adds=total if shapes else None,
        counted_at=shapes,
        prunable_weights=sum(prunable.values())
        / max(summary.parameters, sum(prunable.values()), 1),
        prunable_multiply_adds=sum(work.get(name, 0) for name in prunable) / total
        if total
        else None,
        layers=len(kinds),
        quantized_layers=tuple(name for name, (stored, _) in kinds.items() if stored == "integer"),
        sparse_layers=tuple(name for name, (_, is_sparse) in kinds.items() if is_sparse),
    )


def _one_call(summary: ModelSummary, scratch: Path) -> tuple[Tensors, int]:
    """Its inputs and its batch size. A language model's is one token."""
    if summary.decoder:
        feeds = step_inputs(summary.inputs, np.zeros((1, 1), np.int64), 0)
        return feeds | empty_cache(summary.inputs, summary.decoder, 1), 1
    samples = random_samples(summary, 1, 0, scratch / "random.npz")
    return next(samples.batches()).feeds, samples.binding.natural_batch


def _multiply_adds(
    model: ir.Model, feeds: Tensors, runner: GraphRunner, batch: int
) -> dict[str, int]:
    """By layer, for one sample. The model runs once, as inference of shapes often gives up."""
    watched = {}
    for node in [
        x
        for x in model.graph
        if "Conv" in x.op_type or "MatMul" in x.op_type or "Gemm" in x.op_type
    ]:
        weight = 3 if node.op_type.startswith("Q") else 1
        if is_layer(node):
            nodes = Inserter(node, name_of(node), after=True)
            values = node.inputs[0], node.inputs[weight], node.outputs[0]
            watched[node] = [nodes.add("Shape", value) for value in values]
            for role, shape in enumerate(watched[node]):
                shape.name, shape.dtype = f"{node.name}/shape of {role}", ir.DataType.INT64
            model.graph.outputs.extend(watched[node])
    name_everything(model)
    seen = runner.load(model).run(feeds)
    return {
        name_of(node): _of_layer(node, *(seen[name_of(x)].tolist() for x in shapes)) // batch
        for node, shapes in watched.items()
    }


def _of_layer(node: ir.Node, source: Shape, weight: Shape, result: Shape) -> int:
    if "Conv" in node.op_type:
        return math.prod(source if node.op_type == "ConvTranspose" else result) * math.prod(
            weight[1:]
        )
    return math.prod(result) * source[-2 if node.attributes.get_int("transA") else -1]
