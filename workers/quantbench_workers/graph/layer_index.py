"""What any ONNX file, ours or not, says about its layers, for making sense of a profile."""

from typing import Literal

import numpy as np
import onnx_ir as ir

from quantbench_workers.graph.editing import input_of, name_of, only_reader

# By operator, the inputs that can be its weight.
_PRODUCTS = {
    **dict.fromkeys(["Conv", "ConvInteger", "ConvTranspose", "FusedConv", "Attention"], (1,)),
    **dict.fromkeys(["MatMulInteger", "DynamicQuantizeMatMul", "MatMulIntegerToFloat"], (1,)),
    **dict.fromkeys(
        ["LSTM", "GRU", "RNN", "DynamicQuantizeLSTM", "MatMulNBits", "QAttention"], (1,)
    ),
    **dict.fromkeys(["Gemm", "MatMul", "FusedGemm", "FusedMatMul", "Einsum"], (1, 0)),
    **dict.fromkeys(["QLinearConv", "QLinearMatMul", "QGemm"], (3,)),
    "MultiHeadAttention": (),
}
_QUANTIZING = ("QuantizeLinear", "DynamicQuantizeLinear")


class LayerIndex:
    """Every node must have a name. A layer here is a convolution or MatMul of any type."""

    def __init__(self, model: ir.Model) -> None:
        nodes = list(model.graph.all_nodes())
        self._place = {node: index for index, node in enumerate(nodes)}
        self.by_name = {name_of(value): node for node in nodes for value in node.outputs}
        self.by_name |= {name_of(node): node for node in nodes}
        self._before: dict[ir.Node, ir.Node] = {}
        self._after: dict[ir.Node, ir.Node] = {}
        self._on_constants: set[ir.Node] = set()
        for node in nodes:
            upstream = [self._before[each] for each in node.predecessors() if each in self._before]
            if upstream or is_layer(node):
                latest = node if is_layer(node) else max(upstream, key=self._place.__getitem__)
                self._before[node] = latest
            if all(map(self._is_constant, filter(None, node.inputs))):
                self._on_constants.add(node)
        for node in reversed(nodes):
            downstream = [self._after[each] for each in node.successors() if each in self._after]
            if downstream or is_layer(node):
                earliest = node if is_layer(node) else min(downstream, key=self._place.__getitem__)
                self._after[node] = earliest

    def layer_before(self, node: ir.Node) -> ir.Node | None:
        """The last layer that the node depends on, or the node itself if it is one."""
        return self._before.get(node)

    def layer_served(self, node: ir.Node) -> ir.Node | None:
        """The layer on whose account the node runs: the next if it prepares an operand of that."""
        if node.op_type in _QUANTIZING or self.prepares_weights(node):
            return self._after.get(node) or self._before.get(node)
        return self._before.get(node)

    def prepares_weights(self, node: ir.Node) -> bool:
        return node in self._on_constants

    def weights_of(self, layer: ir.Node) -> tuple[Literal["integer", "float"] | None, bool]:
        """How they are stored, and whether they have the 2:4 pattern."""
        operands = (input_of(layer, slot) for slot in _PRODUCTS[layer.op_type])
        value = next((each for each in operands if each and self._is_constant(each)), None)
        through = set()
        while value is not None and (stored := ir.convenience.get_const_tensor(value)) is None:
            source = value.producer()
            through.add(source.op_type if source else "")
            value = input_of(source, 0) if source else None
        if value is None or stored is None:
            return None, False
        integer = stored.dtype.is_integer() or "QuantizeLinear" in through
        sparse = through.isdisjoint(["Transpose", "Reshape"]) and is_two_of_four(layer, stored)
        return "integer" if integer else "float", sparse

    def _is_constant(self, value: ir.Value) -> bool:
        return value.const_value is not None or value.producer() in self._on_constants


def is_layer(node: ir.Node) -> bool:
    return node.op_type in _PRODUCTS


def why_unfolded(norm: ir.Node) -> str:
    """Why a BatchNormalization is not part of the layer before it."""
    value = input_of(norm, 0)
    source = value.producer() if value else None
    if value is None or source is None:
        return "no layer comes before it"
    if source.op_type == "DequantizeLinear":
        return "the layer before it was quantized before it could be folded"
    if not is_layer(source):
        return f"it follows {source.op_type}, which has no weights to fold it into"
    if only_reader(value) is None:
        return f"other nodes need the output of {source.name} as it is"
    return f"the runtime does not fold it into this {source.op_type}"


def is_two_of_four(layer: ir.Node, stored: ir.TensorProtocol) -> bool:
    by_rows = "Conv" in layer.op_type or layer.attributes.get_int("transB")
    axis = 1 if by_rows and layer.op_type != "ConvTranspose" else 0
    weight = stored.numpy()
    if weight.ndim < 2 or weight.shape[axis] % 4 or 2 * np.count_nonzero(weight) > weight.size:
        return False
    fours = np.moveaxis(weight != 0, axis, -1).reshape(-1, 4)
    return bool((fours.sum(axis=1) <= 2).all())
