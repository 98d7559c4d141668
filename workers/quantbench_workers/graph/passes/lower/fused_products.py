"""Take apart onnxruntime's FusedConv, FusedGemm and FusedMatMul. It fuses what it can on load."""

import numpy as np
import onnx
import onnx_ir as ir

from quantbench_workers.graph.editing import (
    Inserter,
    constant,
    contrib_operator,
    input_of,
    is_constant,
    name_of,
    replace_node,
)

# Each with the attributes that FusedConv lists in `activation_params`.
_ACTIVATIONS = {
    **dict.fromkeys(["Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"], ()),
    **dict.fromkeys(["Elu", "LeakyRelu", "ThresholdedRelu"], ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}


def lower_fused_products(model: ir.Model) -> None:
    """One stays if it has no weight, an unknown activation, or transposes the batch."""
    for node in list(model.graph.all_nodes()):
        if not any(map(is_constant, node.inputs[:2])):
            continue
        match contrib_operator(node):
            case "FusedConv" | "FusedGemm":
                _split_off_activation(node)
            case "FusedMatMul" | "TransposeMatMul":
                _lower_matmul(node)


def _split_off_activation(node: ir.Node) -> None:
    activation = node.attributes.get_string("activation", "")
    if activation and activation not in _ACTIVATIONS:
        return
    nodes, plain = Inserter(node, name_of(node)), node.op_type.removeprefix("Fused")
    known = onnx.defs.get_schema(plain).attributes
    attributes = {name: each for name, each in node.attributes.items() if name in known}
    value = product = nodes.add(plain, *node.inputs[:3], **attributes)
    if addend := input_of(node, 3):
        value = nodes.add("Add", value, addend)
    if activation:
        names = _ACTIVATIONS[activation]
        given = dict(zip(names, node.attributes.get_floats("activation_params", ()), strict=False))
        for name in names:
            if (number := node.attributes.get_float(f"activation_{name}")) is not None:
                given[name] = number
        if activation == "Clip":
            value = nodes.add("Clip", value, *map(np.float32, given.values()))
        else:
            value = nodes.add(activation, value, **given)
    replace_node(node, [value], heir=product)


def _lower_matmul(node: ir.Node) -> None:
    if node.attributes.get_int("transBatchA") or node.attributes.get_int("transBatchB"):
        return
    nodes, alpha = Inserter(node, name_of(node)), node.attributes.get_float("alpha", 1.0)
    operands = []
    for value, flag in zip(node.inputs, ("transA", "transB"), strict=True):
        transposed = node.attributes.get_int(flag)
        if (weight := constant(value)) is None:
            if transposed:  # Transpose must know the rank
                value = nodes.add("Einsum", value, equation="...ij->...ji")
        elif transposed or alpha != 1:
            weight = weight.swapaxes(-1, -2) if transposed and weight.ndim > 1 else weight
            value, alpha = nodes.constant(weight * weight.dtype.type(alpha), "weight"), 1.0
        operands.append(value)
    product = nodes.add("MatMul", *operands)
    replace_node(node, [product], heir=product)
