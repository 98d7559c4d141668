"""Small reads and edits that the rewrites share."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx_ir as ir

from quantbench_workers.arrays import Array

CONTRIB = "com.microsoft"  # the domain of onnxruntime's own operators


def name_of(named: ir.Value | ir.Node) -> str:
    """After `name_everything`, no name is missing."""
    return named.name or ""


def operator(node: ir.Node | None) -> str:
    """The type of a standard operator, and "" for anything else that may share its name."""
    return node.op_type if node is not None and node.domain in ("", "ai.onnx") else ""


def contrib_operator(node: ir.Node | None) -> str:
    """The type of one of onnxruntime's own operators, and "" for anything else."""
    return node.op_type if node is not None and node.domain == CONTRIB else ""


def input_of(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def is_constant(value: ir.Value | None) -> bool:
    return value is not None and value.const_value is not None


def constant(value: ir.Value | None) -> Array | None:
    return None if value is None or value.const_value is None else value.const_value.numpy()


def only_reader(value: ir.Value) -> ir.Node | None:
    uses = value.uses()
    return next(iter(uses)).node if len(uses) == 1 and not value.is_graph_output() else None


def graph_of(node: ir.Node) -> ir.Graph:
    assert isinstance(node.graph, ir.Graph), "the node has been removed"
    return node.graph


def add_constant(graph: ir.Graph, name: str, array: Array | np.generic) -> ir.Value:
    candidates = (f"{name}_{number}" if number else name for number in count())
    name = next(each for each in candidates if each not in graph.initializers)
    tensor = ir.tensor(np.asarray(array, order="C"), name=name)
    value = ir.Value(
        name=name,
        type=ir.TensorType(tensor.dtype),
        shape=ir.Shape(array.shape),
        const_value=tensor,
    )
    graph.register_initializer(value)
    return value


def set_input(node: ir.Node, index: int, value: ir.Value) -> None:
    if index >= len(node.inputs):
        node.resize_inputs(index + 1)
    node.replace_input_with(index, value)


def set_constant(node: ir.Node, index: int, array: Array) -> None:
    """Give this node other values. Nodes that shared the old ones keep them."""
    old = input_of(node, index)
    name = name_of(old) if old else f"{node.name}_input_{index}"
    if old is not None and old.graph is node.graph and only_reader(old) is node:
        node.replace_input_with(index, None)
        del graph_of(node).initializers[name]
    set_input(node, index, add_constant(graph_of(node), name, array))


class Inserter:
    """Adds nodes in order, just before or just after an existing one."""

    def __init__(self, anchor: ir.Node, name: str, *, after: bool = False) -> None:
        self._anchor, self._name, self._after = anchor, name, after
        self._graph = graph_of(anchor)

    def constant(self, array: Array | np.generic, role: str = "constant") -> ir.Value:
        return add_constant(self._graph, f"{self._name}_{role}", array)

    def add(
        self, op_type: str, *inputs: ir.Value | Array | np.generic | None, **attributes: Any
    ) -> ir.Value:
        """Add a node with one output, and give that. Arrays become constants."""
        return self.add_many(op_type, inputs, attributes, outputs=1)[0]

    def add_many(
        self,
        op_type: str,
        inputs: Sequence[ir.Value | Array | np.generic | None],
        attributes: dict[str, Any],
        outputs: int,
        domain: str = "",
    ) -> Sequence[ir.Value]:
        values = [
            self.constant(each) if isinstance(each, np.ndarray | np.generic) else each
            for each in inputs
        ]
        name = f"{self._name}_{op_type}"
        results = [ir.Value(name=f"{name}_{index}") for index in range(outputs)]
        node = ir.node(op_type, values, attributes, domain=domain, outputs=results, name=name)
        if self._after:
            self._graph.insert_after(self._anchor, node)
            self._anchor = node
        else:
            self._graph.insert_before(self._anchor, node)
        return results


def hand_over(old: ir.Value, new: ir.Value, keep: Sequence[ir.Node | None] = ()) -> None:
    """Make `new` stand for `old`, name and all, everywhere but in the nodes to `keep`."""
    for node, index in list(old.uses()):
        if node not in keep:
            node.replace_input_with(index, new)
    if old.is_graph_output() and old.graph is not None:
        for index, output in enumerate(old.graph.outputs):
            if output is old:
                old.graph.outputs[index] = new
    name, old.name = old.name, f"{old.name}_before"
    new.name, new.type, new.shape = name, old.type, old.shape


def replace_node(node: ir.Node, results: Sequence[ir.Value], heir: ir.Value) -> None:
    """Put `results` in place of its outputs. The producer of `heir` takes its name."""
    for old, new in zip(node.outputs, results, strict=False):
        if old.name:
            hand_over(old, new)
    remove(node)
    if producer := heir.producer():
        producer.name = node.name


def remove(node: ir.Node) -> None:
    graph_of(node).remove(node, safe=True)
