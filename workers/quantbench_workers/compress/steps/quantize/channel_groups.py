"""Find sets of tensors whose channels can be rescaled without changing what a graph computes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from quantbench_workers.graph.editing import input_of, is_constant, name_of, operator
from quantbench_workers.graph.layers import Kind, Layer

# For these, scaling a channel of the inputs by a positive factor scales that of the output alike.
_ELEMENTWISE = {"Add", "Sub", "Relu", "LeakyRelu"}
_SPATIAL = {"AveragePool", "MaxPool", "GlobalAveragePool", "GlobalMaxPool", "Resize", "Flatten"}


@dataclass
class ChannelGroup:
    """Dividing what the sources give is undone by multiplying what the sinks take."""

    tensors: list[ir.Value]
    sinks: list[Layer] = field(default_factory=list)
    sources: list[Layer] = field(default_factory=list)
    norms: list[ir.Node] = field(default_factory=list)  # sources too, through their gain and shift
    closed: bool = True  # False if something else produces or reads one of the tensors
    spatial: bool = False  # whether anything in it takes axis 1 for the channels

    def fits(self, shapes: Mapping[str, tuple[int, ...]]) -> bool:
        """Check against real shapes that nothing broadcasts, flattens or crosses the channels."""
        seen = [shapes.get(name_of(tensor), ()) for tensor in self.tensors]
        if any(len(shape) < 2 for shape in seen):
            return False
        layers = (*self.sinks, *self.sources)
        last_axis = [sink.input for sink in self.sinks if sink.kind is Kind.MATRIX]
        last_axis += [source.output for source in self.sources if source.kind is Kind.MATRIX]
        last_axis += [
            node.outputs[0] for node in self.norms if node.op_type == "LayerNormalization"
        ]
        if not self.spatial and all(layer.kind is Kind.MATRIX for layer in layers):
            return len({shape[-1] for shape in seen}) == 1
        ranks = {len(shape) for shape in seen}
        return (
            len({shape[1] for shape in seen}) == 1
            and all(len(shapes[name_of(tensor)]) == 2 for tensor in last_axis)
            and (
                len(ranks) == 1 or not any(_mixes_ranks(tensor, shapes) for tensor in self.tensors)
            )
        )


def channel_groups(layers: Sequence[Layer]) -> Iterator[ChannelGroup]:
    """Yield the group around each layer's input. Only the layers given may be rescaled."""
    by_node = {layer.node: layer for layer in layers}
    by_output = {layer.output: layer for layer in layers}
    grouped: set[ir.Value] = set()
    for layer in layers:
        if layer.input in grouped:
            continue
        group = ChannelGroup([layer.input])
        met = {layer.input}
        for tensor in group.tensors:  # the list grows as it is walked
            neighbours = _trace_source(tensor, group, by_output) + _trace_readers(
                tensor, group, by_node
            )
            group.tensors += [each for each in dict.fromkeys(neighbours) if each not in met]
            met.update(neighbours)
        grouped |= met
        yield group


def _trace_source(
    tensor: ir.Value, group: ChannelGroup, by_output: Mapping[ir.Value, Layer]
) -> list[ir.Value]:
    node = tensor.producer()
    if tensor in by_output:
        group.sources.append(by_output[tensor])
    elif node and _is_norm(node) and tensor is node.outputs[0]:
        group.norms.append(node)
        group.spatial |= node.op_type != "LayerNormalization"
    elif node and (operands := _carried(node)):
        group.spatial |= node.op_type in _SPATIAL
        return operands
    else:
        group.closed = False
    return []


def _trace_readers(
    tensor: ir.Value, group: ChannelGroup, by_node: Mapping[ir.Node, Layer]
) -> list[ir.Value]:
    reached = []
    group.closed &= not tensor.is_graph_output()
    for node, slot in tensor.uses():
        if node in by_node and slot == 0:
            group.sinks.append(by_node[node])
        elif tensor in _carried(node):
            reached.append(node.outputs[0])
        elif operator(node) != "Shape":
            group.closed = False
    return reached


def _carried(node: ir.Node) -> list[ir.Value]:
    """The inputs whose scaling passes through the node; none if it does not."""
    if operator(node) not in _ELEMENTWISE | _SPATIAL or len(node.outputs) > 1:
        return []
    if node.op_type == "Flatten" and node.attributes.get_int("axis", 1) != 1:
        return []
    operands = node.inputs if node.op_type in _ELEMENTWISE else node.inputs[:1]
    return [] if any(map(is_constant, operands)) else [each for each in operands if each]


def _is_norm(node: ir.Node) -> bool:
    over_last_axis = (
        operator(node) == "LayerNormalization" and node.attributes.get_int("axis", -1) == -1
    )
    per_channel = operator(node) in ("BatchNormalization", "InstanceNormalization")
    parameters = [each for each in (input_of(node, 1), input_of(node, 2)) if each]
    return (over_last_axis or per_channel) and all(map(is_constant, parameters))


def _mixes_ranks(tensor: ir.Value, shapes: Mapping[str, tuple[int, ...]]) -> bool:
    node = tensor.producer()
    if node is None or node.op_type not in ("Add", "Sub"):
        return False
    return len({len(shapes.get(name_of(each), ())) for each in _carried(node)}) > 1
