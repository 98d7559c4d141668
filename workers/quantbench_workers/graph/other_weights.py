"""Weights that are in no layer, and so are left alone: how many, and why."""

import re

import onnx_ir as ir

from quantbench_workers.graph.editing import contrib_operator, is_constant, name_of, operator
from quantbench_workers.graph.layers import SMALLEST_TABLE_SIDE, WEIGHTED, find_layers

_QUANTIZED = re.compile("Q[A-Z]|DynamicQuantize|.*(Integer|NBits|Bnb4|Quantized)")
# The matrices that these take hold positions and masks.
_WEIGHTLESS = re.compile("RotaryEmbedding|(GroupQuery|MultiHead)Attention|Skip.*Normalization")
# Where the operators of ai.onnx.ml keep what they have learned.
_LEARNED = ("coefficients", "support_vectors", "nodes_values", "class_weights", "target_weights")


def other_weights(model: ir.Model) -> dict[ir.Node, int]:
    """How many each node holds. Biases and gains count here no more than they do in a layer."""
    layers, found = {layer.node for layer in find_layers(model)}, {}
    computed: dict[ir.Value, int] = {}  # from constants alone: the size of the largest matrix

    def size(value: ir.Value | None) -> int:
        if value is None or value.const_value is None:
            return computed.get(value, 0) if value else 0
        return value.const_value.size if len(value.const_value.shape) > 1 else 0

    for node in model.graph.all_nodes():
        inputs = [value for value in node.inputs if value]
        if inputs and all(is_constant(value) or value in computed for value in inputs):
            computed |= dict.fromkeys(node.outputs, max(map(size, inputs)))
        elif node not in layers and (count := _held(node, [size(x) for x in node.inputs])):
            found[node] = count
    return found


def unusable_layers(model: ir.Model) -> dict[str, str]:
    """Nodes that look like layers to a user but are not ours to change, each with the reason."""
    layers, holders = {layer.node for layer in find_layers(model)}, other_weights(model)
    return {
        name_of(node): _why(node, has_weights=node in holders)
        for node in model.graph.all_nodes()
        if node in holders or (operator(node) in WEIGHTED and node not in layers)
    }


def _held(node: ir.Node, sizes: list[int]) -> int:
    """`sizes` are those of the constant matrices among its inputs."""
    name = operator(node)
    if contrib_operator(node) in ("MatMulNBits", "MatMulBnb4"):  # several to a byte
        return node.attributes.get_int("K", 0) * node.attributes.get_int("N", 0)
    if node.domain == "ai.onnx.ml":
        return sum(len(node.attributes[x].value) for x in _LEARNED if x in node.attributes)
    if name in ("LSTM", "GRU", "RNN"):
        return sum(sizes[1:3])
    if name in (*WEIGHTED, "DeformConv"):
        return sum(sizes[:2])
    if name in ("Gather", "GatherND"):
        table = node.inputs[0].const_value if node.inputs[0] else None
        return sizes[0] if table is None or _is_embedding(table) else 0
    if name == "Einsum" or _QUANTIZED.match(name) or not (name or _WEIGHTLESS.match(node.op_type)):
        return sum(sizes)
    return 0


def _is_embedding(table: ir.TensorProtocol) -> bool:
    """Not a table of indices or masks, nor a narrow one of anchors."""
    holds_weights = table.dtype.is_floating_point() or table.dtype == ir.DataType.INT8
    return holds_weights and sum(x >= SMALLEST_TABLE_SIDE for x in table.shape.numpy()) > 1


def _why(node: ir.Node, *, has_weights: bool) -> str:
    operands = [value for value in node.inputs[:2] if value]
    stored = [value.const_value.dtype for value in operands if value.const_value]
    if (
        _QUANTIZED.match(node.op_type)
        or any(operator(value.producer()) == "DequantizeLinear" for value in operands)
        or (operator(node) == "Gather" and ir.DataType.INT8 in stored)
    ):
        return "it is already quantized"
    if operator(node) == "Einsum":
        return "its equation is not a MatMul of one tensor and one float weight"
    if contrib_operator(node) == "Attention":
        return "its rotary positions, shared cache or kind of mask keep the weight in the operator"
    if node.domain == "com.microsoft.nchwc":
        return "its weights are laid out for one processor; bring the model as it was exported"
    if not stored and operator(node):
        if has_weights:
            return "its weight is computed from constants, by nodes that cannot be folded"
        return "it multiplies two computed tensors, and has no weight"
    if operator(node) not in WEIGHTED:
        full_name = f"{node.domain}.{node.op_type}".lstrip(".")
        return f"its weights are inside {full_name}, which cannot be rewritten as a layer"
    if ir.DataType.DOUBLE in stored:
        return "its float64 weights are too large for float32; rescale them"
    if node.op_type == "Gemm" and is_constant(node.inputs[0]):
        return "its weight is the first operand of a Gemm, where no integer kernel takes it"
    return "it has no constant float32 weight and bias"
