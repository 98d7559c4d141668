"""What a graph says of its outputs' meaning."""

import onnx

from quantbench.schema.assets import SELECTING

_KEEPS_VALUES = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
# What they give no longer depends on the order of the rows that were picked.
_RESTORES_ORDER = ("ScatterND", "ScatterElements", "Scatter", "ReduceSum", "ReduceMean")


def endings_of(graph: onnx.GraphProto) -> dict[str, str]:
    """For each output, the last operator that changes its values."""
    producers = {name: node for node in graph.node for name in node.output}
    endings = {}
    for output in graph.output:
        node = producers.get(output.name)
        for _ in graph.node:  # a damaged file may hold a cycle
            if node and node.op_type in (*_KEEPS_VALUES, "ZipMap") and node.input:
                node = producers.get(node.input[0])
            else:
                break
        endings[output.name] = node.op_type if node else ""
    return endings


def unordered_outputs(graph: onnx.GraphProto) -> tuple[str, ...]:
    picked: set[str] = set()
    varying = {value.name for value in graph.input} - {each.name for each in graph.initializer}
    for node in graph.node:
        if node.op_type in ("Shape", "Size"):
            continue
        if _has_subgraph(node) or varying.intersection(node.input):
            varying.update(node.output)
            if _selects(node) or (
                picked.intersection(node.input) and node.op_type not in _RESTORES_ORDER
            ):
                picked.update(node.output)
    return tuple(output.name for output in graph.output if output.name in picked)


def _has_subgraph(node: onnx.NodeProto) -> bool:
    return any(attribute.HasField("g") for attribute in node.attribute)


def _selects(node: onnx.NodeProto) -> bool:
    inner = (each for attribute in node.attribute for each in attribute.g.node)
    return node.op_type in SELECTING or "NMS" in node.op_type or any(map(_selects, inner))
