"""Move a norm's loud channels into the weights that read them (AWQ, Lin et al.).

Those weights then get finer steps, and the kernels, which round each block of their inputs to
int8, lose less too. A norm's own gain is changed, so only a tied table needs a node to undo it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from quantbench_workers.compress.calibration.activation_cache import MemoryBudget
from quantbench_workers.compress.calibration.sequential import SequentialRunner
from quantbench_workers.data.samples import Samples
from quantbench_workers.graph.editing import (
    Inserter,
    constant,
    hand_over,
    name_of,
    operator,
    set_constant,
)
from quantbench_workers.graph.io import release_weights
from quantbench_workers.graph.layers import Layer
from quantbench_workers.process import progress
from quantbench_workers.runtimes.onnxruntime.graph_runner import GraphRunner

# By bits. In 4, the quiet channels' own weights soon suffer.
_STRENGTHS = {4: 0.25, 8: 0.5}
_MOST_FACTOR = 16
_WORTH_A_NODE = 50  # a channel so loud leaves its neighbours under three steps of int8
_NORMS = ("LayerNormalization", "SimplifiedLayerNormalization", "RMSNormalization")


def scale_channels(
    model: ir.Model,
    layers: Sequence[Layer],
    tied: Mapping[Layer, Layer],
    bits: int,
    samples: Samples,
    runner: GraphRunner,
) -> int:
    """Rescale the model in place, and give the number of layers whose inputs changed.

    `tied` are further products, each with the table that has to keep the same weights.
    """
    by_norm = defaultdict[ir.Value, list[Layer]](list)
    for layer in (*layers, *tied):
        by_norm[_before_reshaping(layer.input)].append(layer)
    groups = {
        value: readers
        for value, readers in by_norm.items()
        if _gains(value, readers[0].row_length)
        and set(_readers(value)) == {x.node for x in readers}
    }
    calls = (batch.feeds for batch in samples.for_trials().batches())
    unscaled = model.clone()
    stream = SequentialRunner(unscaled, calls, runner, MemoryBudget(runner.folder))
    changed = 0
    for value, readers in progress.track("Comparing channels", groups.items(), len(groups)):
        name, width = name_of(value), readers[0].row_length
        stream.reach([name], lambda: None)
        inputs = (stream.read([name], call)[name] for call in range(stream.calls))
        loudness = sum(np.square(x.reshape(-1, width), dtype=float).sum(axis=0) for x in inputs)
        weights = sum(np.square(layer.rows()).sum(axis=0) for layer in readers)
        ratios = np.log(np.maximum(loudness, 1e-30) / np.maximum(weights, 1e-30)) / 2
        tables = {tied[layer]: layer for layer in readers if layer in tied}
        is_loud = np.max(loudness) > _WORTH_A_NODE**2 * np.median(loudness)
        if not np.isfinite(ratios).all() or (tables and not is_loud):
            continue
        factors = np.exp(_STRENGTHS[8 if tables else bits] * (ratios - np.median(ratios)))
        factors = factors.clip(1 / _MOST_FACTOR, _MOST_FACTOR).astype(np.float32)
        for node, slot in _gains(value, width):
            set_constant(node, slot, constant(node.inputs[slot]) / factors)
        for layer in readers:
            layer.scale_inputs(factors)
        for table, head in tables.items():
            table.set_rows(head.rows())
            restored = Inserter(table.node, table.name, after=True).add(
                "Mul", table.output, 1 / factors
            )
            hand_over(table.output, restored, keep=[restored.producer()])
        runner.pin(model)
        release_weights(model)
        release_weights(unscaled)
        changed += len(readers)
    return changed


def _before_reshaping(value: ir.Value) -> ir.Value:
    node = value.producer()
    return (
        _before_reshaping(x)
        if operator(node) == "Reshape" and node and (x := node.inputs[0])
        else value
    )


def _readers(value: ir.Value) -> Iterator[ir.Node | None]:
    """None stands for the graph's outputs."""
    yield from [None] * value.is_graph_output()
    for node in value.consumers():
        if operator(node) == "Reshape":
            yield from _readers(node.outputs[0])
        elif operator(node) != "Shape":
            yield node


def _gains(value: ir.Value, width: int) -> list[tuple[ir.Node, int]]:
    """The constants that together scale each of the tensor's channels, if there are such."""
    if (node := value.producer()) is None or value is not node.outputs[0]:
        return []
    fitting = [
        slot
        for slot, each in enumerate(map(constant, node.inputs))
        if each is not None and each.shape == (width,) and each.dtype == np.float32
    ]
    is_norm = operator(node) in _NORMS and fitting == list(range(1, len(node.inputs)))
    is_gain = operator(node) == "Mul" and len(fitting) == 1
    return [(node, slot) for slot in fitting] if is_norm or is_gain else []
