"""Make layers whose weights have another float type, such as float64, compute in float32.

What lies between them follows. What comes before the first or after the last keeps its type, since
scaling raw features and results may be what needs it.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from quantbench_workers.graph.editing import (
    Inserter,
    constant,
    graph_of,
    hand_over,
    name_of,
    operator,
)
from quantbench_workers.graph.layers import WEIGHTED, is_table
from quantbench_workers.graph.skeleton import element_types

FLOAT = ir.DataType.FLOAT
_OTHER_FLOATS = (ir.DataType.DOUBLE, ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_LARGEST = np.finfo(np.float32).max


def float32_layers(model: ir.Model) -> None:
    """A node stays if a constant of its own is too large for float32."""
    nodes = list(model.graph.all_nodes())
    weighted = {node: dtype for node in nodes if (dtype := _weight_type(node))}
    if not weighted:
        return
    by_name = element_types(model)
    types = {
        value: by_name.get(name_of(value))
        for node in nodes
        for value in (*node.inputs, *node.outputs)
        if value
    }
    for node, dtype in weighted.items():  # inference gives up behind a custom operator
        operands = node.inputs[:1] if node.op_type == "Gather" else node.inputs[:3]
        types |= {value: dtype for value in (*operands, *node.outputs) if value}
    stand_ins: dict[tuple[ir.Value, ir.Graph], ir.Value] = {}
    for node in _layers_and_between(nodes, weighted, types):
        dtype = types[node.outputs[0]]
        for slot, value in enumerate(node.inputs):
            if value and types[value] == dtype:
                if (key := (value, graph_of(node))) not in stand_ins:
                    stand_ins[key] = _as_float32(value, node)
                node.replace_input_with(slot, stand_ins[key])
        for output in node.outputs:
            if output.name and types[output] == dtype:
                # Readers get the old type. The Cast goes again if all of them follow.
                back = Inserter(node, name_of(output), after=True).add("Cast", output, to=dtype)
                hand_over(output, back, keep=[back.producer()])
                output.type, types[back] = ir.TensorType(FLOAT), dtype
                stand_ins[back, graph_of(node)] = output


def _weight_type(node: ir.Node) -> ir.DataType | None:
    if operator(node) in WEIGHTED or is_table(node):
        for value in node.inputs[:2]:
            if value and value.const_value and value.const_value.dtype in _OTHER_FLOATS:
                return value.const_value.dtype
    return None


def _layers_and_between(
    nodes: Sequence[ir.Node],
    weighted: Mapping[ir.Node, ir.DataType],
    types: Mapping[ir.Value, ir.DataType | None],
) -> list[ir.Node]:
    upstream, chosen = set(weighted), dict[ir.Node, None]()
    for node in reversed(nodes):
        if not upstream.isdisjoint(node.successors()):
            upstream.add(node)
    for node in nodes:
        follows = node in upstream and any(each in chosen for each in node.predecessors())
        if (node in weighted or follows) and _can_change(node, types):
            chosen[node] = None
    return list(chosen)


def _can_change(node: ir.Node, types: Mapping[ir.Value, ir.DataType | None]) -> bool:
    """Whether its results are tensors whose type follows from that of its inputs."""
    name, inputs = operator(node), [value for value in node.inputs if value]
    return (
        bool(name)
        and "Sequence" not in name
        and "Optional" not in name
        and node.attributes.keys().isdisjoint(["to", "dtype", "body", "then_branch"])
        and types[node.outputs[0]] in _OTHER_FLOATS
        and types[node.outputs[0]] in [types[value] for value in inputs]
        and (name in WEIGHTED or is_table(node) or all(types[value] for value in inputs))
        and all(map(_fits, inputs))
    )


def _fits(value: ir.Value) -> bool:
    array = constant(value)
    if array is None or array.dtype != np.float64:
        return True
    return not (np.isfinite(array) & (np.abs(array) > _LARGEST)).any()


def _as_float32(value: ir.Value, reader: ir.Node) -> ir.Value:
    nodes = Inserter(reader, name_of(value))
    if (array := constant(value)) is not None:
        return nodes.constant(array.astype(np.float32), "float32")
    return nodes.add("Cast", value, to=FLOAT)
