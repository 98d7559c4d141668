"""Decide which tensors are quantized, by what the operators around them mean.

Integers start at a layer, and spread only through operators that have an integer kernel and lead
on to another layer. Masks, shape arithmetic, box decoding and whatever else joins or follows the
layers therefore stay in float without having to be recognised.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from quantbench_workers.graph.editing import (
    constant,
    input_of,
    is_constant,
    name_of,
    only_reader,
    operator,
)
from quantbench_workers.graph.layers import Kind, Layer

# These pick or move values, so their output must keep their input's scale.
MOVING = {
    *("DepthToSpace", "Flatten", "MaxPool", "Reshape", "Resize", "Slice", "Split"),
    *("Squeeze", "Transpose", "Unsqueeze"),
}
_COMPUTING = {"Add", "AveragePool", "Concat", "GlobalAveragePool", "LeakyRelu", "Mul", "Sigmoid"}


@dataclass
class Placement:
    # Inputs that a node takes as integers. Other readers of those tensors may still get floats.
    reads: list[tuple[ir.Node, int]] = field(default_factory=list)
    # Tensors that are produced as integers, so that every reader gets them rounded.
    writes: dict[ir.Value, None] = field(default_factory=dict)
    moved_from: dict[ir.Value, ir.Value] = field(default_factory=dict)

    def families(self) -> dict[str, str]:
        """Map each quantized tensor to the first of those that must share its scale."""
        values = [*self.writes, *(node.inputs[slot] for node, slot in self.reads)]
        return {name_of(value): name_of(self._origin(value)) for value in values if value}

    def telling(self) -> list[str]:
        """The tensors whose values should choose the scales: not those that are only moved on."""
        passed_on = {name_of(value) for value in self.moved_from.values() if only_reader(value)}
        return [name for name in self.families() if name not in passed_on]

    def partners(self) -> dict[str, str]:
        """Map each tensor that only enters a sum followed by a Relu to the sum's other term."""
        found = {}
        for node, slot in self.reads:
            if node.op_type == "Add" and _after_activation(node.outputs[0]) is not node.outputs[0]:
                term, other = node.inputs[slot], node.inputs[1 - slot]
                if term and other and only_reader(term):
                    found[name_of(term)] = name_of(other)
        return found

    def _origin(self, value: ir.Value) -> ir.Value:
        while value in self.moved_from:
            value = self.moved_from[value]
        return value


def place(model: ir.Model, layers: Sequence[Layer], *, quantized_outputs: bool) -> Placement:
    """Place the static layers' tensors. Fewer layers never give a tensor that more would not."""
    by_node = {layer.node: layer for layer in layers}
    layer_inputs = {layer.input for layer in layers}
    nodes = list(model.graph.all_nodes())
    leading = _leading_to(layer_inputs, nodes)
    placement = Placement()
    for node in nodes:
        if layer := by_node.get(node):
            placement.reads.append((node, layer.input_slot))
            # A MatMul has a kernel with float output; a convolution has none.
            if quantized_outputs and layer.kind is Kind.CONVOLUTION:
                placement.writes[_after_activation(node.outputs[0])] = None
        elif node in leading and quantized_outputs:
            _follow(node, placement, layer_inputs)
        elif node in leading and node.op_type == "Add":
            _read_shortcut(node, placement, layer_inputs)
    return placement


def _follow(node: ir.Node, placement: Placement, layer_inputs: set[ir.Value]) -> None:
    operands = _operands(node)
    written = [value in placement.writes for value in operands]
    # A shortcut from a float layer joins in if the next layer quantizes it anyway.
    shortcut = node.op_type == "Add" and any(written)
    if not all(x in placement.writes or (shortcut and x in layer_inputs) for x in operands):
        return
    placement.reads += [(node, slot) for slot in range(len(operands))]
    for output in _results(node):
        placement.writes[output] = None
        if node.op_type in MOVING:
            placement.moved_from[output] = operands[0]


def _read_shortcut(node: ir.Node, placement: Placement, layer_inputs: set[ir.Value]) -> None:
    """TensorRT fuses a residual Add into its convolution only if the shortcut is quantized."""
    for slot, (shortcut, other) in enumerate([node.inputs, node.inputs[::-1]]):
        if shortcut in layer_inputs and other and operator(other.producer()) == "Conv":
            placement.reads.append((node, slot))


def _leading_to(targets: set[ir.Value], nodes: Sequence[ir.Node]) -> set[ir.Node]:
    """The nodes with an integer kernel whose result reaches a target through more of their kind."""
    wanted, leading = set(targets), set()
    for node in reversed(nodes):
        if _has_integer_kernel(node) and not wanted.isdisjoint(_results(node)):
            leading.add(node)
            wanted.update(_operands(node))
    return leading


def _has_integer_kernel(node: ir.Node) -> bool:
    match operator(node):
        case "MaxPool":
            return len(node.outputs) == 1
        case "AveragePool":
            return "dilations" not in node.attributes or set(
                node.attributes["dilations"].value
            ) == {1}
        case "Resize":
            return node.attributes.get_string("mode", "nearest") == "nearest"
        case known if known in MOVING | _COMPUTING:
            return not any(map(is_constant, _operands(node)))
    return False


def _operands(node: ir.Node) -> list[ir.Value]:
    data = node.inputs if node.op_type in ("Add", "Concat", "Mul") else node.inputs[:1]
    return [value for value in data if value is not None]


def _results(node: ir.Node) -> list[ir.Value]:
    return list(node.outputs) if node.op_type in MOVING else [_after_activation(node.outputs[0])]


def _after_activation(value: ir.Value) -> ir.Value:
    """Skip a Relu or a Relu6: a range that starts at zero does their work for nothing."""
    reader = only_reader(value)
    if reader is None or reader.graph is not value.graph:
        return value
    clips_at_zero = operator(reader) == "Clip" and constant(input_of(reader, 1)) == 0
    return reader.outputs[0] if operator(reader) == "Relu" or clips_at_zero else value
