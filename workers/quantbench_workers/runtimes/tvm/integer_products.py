"""Turn Q/DQ convolutions and MatMuls into integer ones, which add up in int32."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from quantbench_workers.arrays import Array
from quantbench_workers.graph.editing import (
    Inserter,
    constant,
    hand_over,
    input_of,
    name_of,
    operator,
    remove,
)
from quantbench_workers.graph.passes.prepare import tidy


class _Quantized(NamedTuple):
    """What a DequantizeLinear reads."""

    integers: ir.Value
    scale: Array
    zero: Array
    axis: int


def lower_to_integers(model: ir.Model) -> None:
    """Constants must be folded. A layer that does not fit the pattern stays as it is."""
    for node in list(model.graph):
        if operator(node) in ("Conv", "MatMul", "Gemm"):
            _lower_product(node)
        elif operator(node) == "MaxPool":
            _pool_integers(node)
    tidy(model)


def _lower_product(node: ir.Node) -> None:
    data, weight = _activation(node), _quantized(input_of(node, 1))
    if data is None or weight is None or (stored := constant(weight.integers)) is None:
        return
    is_convolution, attributes = node.op_type == "Conv", node.attributes
    channel_axis = 0 if is_convolution or attributes.get_int("transB") else 1
    is_plain = not attributes.get_int("transA") and all(
        attributes.get_float(factor, 1.0) == 1.0 for factor in ("alpha", "beta")
    )
    centred = stored.astype(np.int32) - weight.zero.flat[0]
    if not (
        is_plain
        and stored.ndim == (4 if is_convolution else 2)
        and (weight.scale.size == 1 or weight.axis % stored.ndim == channel_axis)
        and (weight.zero == weight.zero.flat[0]).all()
        and np.array_equal(centred, centred.astype(np.int8))
    ):
        return
    nodes, integers = Inserter(node, name_of(node)), centred.astype(np.int8)
    if is_convolution:
        sums = nodes.add("ConvInteger", data.integers, integers, data.zero, **attributes)
    else:
        by_column = integers if channel_axis else integers.T
        sums = nodes.add("MatMulInteger", data.integers, by_column, data.zero)
    along_channels = (1, -1, 1, 1) if is_convolution else (-1,)
    scale = (data.scale * weight.scale).reshape(along_channels)
    result = nodes.add("Mul", nodes.add("Cast", sums, to=ir.DataType.FLOAT), scale)
    if (bias := input_of(node, 2)) is not None:
        known = _values_of(bias)
        if not is_convolution:
            result = nodes.add("Add", result, bias if known is None else known)
        elif known is None:
            result = nodes.add("Add", result, nodes.add("Reshape", bias, np.array(along_channels)))
        else:
            result = nodes.add("Add", result, known.reshape(along_channels))
    hand_over(node.outputs[0], result)
    remove(node)
    if product := sums.producer():
        product.name = node.name  # so that profiles speak of the user's layer


def _values_of(bias: ir.Value) -> Array | None:
    source = bias.producer()
    if source is None or operator(source) != "DequantizeLinear":
        return constant(bias)
    integers, scale, zero = (constant(input_of(source, slot)) for slot in range(3))
    if (
        integers is None
        or scale is None
        or integers.ndim != 1
        or source.attributes.get_int("block_size")
    ):
        return None
    centred = integers.astype(np.int64) - (0 if zero is None else zero)
    return np.asarray(centred.astype(scale.dtype) * scale)


def _pool_integers(node: ir.Node) -> None:
    """The largest integer stands for the largest float, and takes a quarter of the memory."""
    if len(node.outputs) > 1 or (data := _activation(node)) is None or data.scale <= 0:
        return
    nodes = Inserter(node, name_of(node))
    pooled = nodes.add("MaxPool", data.integers, **node.attributes)
    hand_over(node.outputs[0], nodes.add("DequantizeLinear", pooled, data.scale, data.zero))
    remove(node)


def _activation(node: ir.Node) -> _Quantized | None:
    data = _quantized(input_of(node, 0))
    if data is None or data.scale.size > 1:
        return None
    return data._replace(scale=data.scale.reshape(()), zero=data.zero.reshape(()))


def _quantized(value: ir.Value | None) -> _Quantized | None:
    node = value.producer() if value else None
    if (
        node is None
        or operator(node) != "DequantizeLinear"
        or node.attributes.get_int("block_size")
    ):
        return None
    integers, scale, zero = node.inputs[0], constant(node.inputs[1]), constant(input_of(node, 2))
    if integers and integers.dtype and input_of(node, 2) is None:
        zero = np.zeros((), integers.dtype.numpy())
    if integers is None or scale is None or zero is None:
        return None
    if scale.dtype != np.float32 or zero.dtype not in (np.int8, np.uint8):
        return None
    return _Quantized(integers, scale, zero, node.attributes.get_int("axis", 1))
