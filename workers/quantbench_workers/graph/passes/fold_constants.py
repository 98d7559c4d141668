"""Compute what depends on constants alone, so that a transposed or scaled weight is a weight."""

import numpy as np
import onnx_ir as ir

from quantbench_workers.arrays import Array
from quantbench_workers.graph.editing import (
    add_constant,
    graph_of,
    is_constant,
    name_of,
    operator,
    remove,
)

# Not QuantizeLinear or DequantizeLinear: what is already quantized stays so.
_FOLDABLE = {
    *("Cast", "Concat", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze"),
    *("Transpose", "Unsqueeze", "Add", "Div", "Mul", "Neg", "Pow", "ReduceL2", "Sqrt", "Sub"),
}
_MOST_GROWTH_BYTES = 4096


def fold_constants(model: ir.Model) -> None:
    """A node stays if its result would enlarge the file, or is an output of its graph."""
    for node in list(model.graph.all_nodes()):
        inputs = [value for value in node.inputs if value is not None]
        if operator(node) not in _FOLDABLE or not all(map(is_constant, inputs)):
            continue
        if any(output.is_graph_output() for output in node.outputs):
            continue
        feeds = {name_of(each): each.const_value.numpy() for each in inputs if each.const_value}
        results = _evaluate(node, feeds, model.opset_imports[""])
        growth = sum(each.nbytes for each in results) - sum(each.nbytes for each in feeds.values())
        if results and growth <= _MOST_GROWTH_BYTES:
            for output, result in zip(node.outputs, results, strict=True):
                output.replace_all_uses_with(add_constant(graph_of(node), name_of(output), result))
            remove(node)


def _evaluate(node: ir.Node, feeds: dict[str, Array], opset: int) -> list[Array]:
    if node.op_type == "Identity":  # the common case, spared the evaluator's slow import
        return list(feeds.values())
    from onnx.reference import ReferenceEvaluator

    try:
        results = ReferenceEvaluator(ir.to_proto(node), opsets={"": opset}).run(None, feeds)
    except Exception:  # the node then runs at load time, as it did before
        return []
    arrays = [np.asarray(result) for result in results]
    return [] if any(array.dtype.kind in "OUS" for array in arrays) else arrays
