"""FP8 in its E4M3 format: a sign, four bits of exponent and three of mantissa, up to ±448."""

import ml_dtypes
import numpy as np
import onnx_ir as ir

from quantbench_workers.arrays import Array
from quantbench_workers.graph.editing import Inserter
from quantbench_workers.graph.layers import Kind, Layer

E4M3 = ml_dtypes.float8_e4m3fn
LARGEST = 448
_MANTISSA_BITS = 3
_SMALLEST_NORMAL = 2.0**-6
_CHANNEL_MULTIPLE, _LARGEST_WINDOW = 16, 32


def nearest(values: Array) -> Array:
    """Ties go to even. What is too large saturates, where a plain conversion would give NaN."""
    rounded: Array = values.clip(-LARGEST, LARGEST).astype(E4M3).astype(values.dtype)
    return rounded


def emulate(nodes: Inserter, value: ir.Value, scale: Array) -> ir.Value:
    """QuantizeLinear and DequantizeLinear, bit for bit, in operators that every runtime has."""
    bounds = np.float32(-LARGEST), np.float32(LARGEST)
    scaled = nodes.add("Clip", nodes.add("Div", value, scale), *bounds)
    size = nodes.add("Max", nodes.add("Abs", scaled), np.float32(_SMALLEST_NORMAL))
    # Log may err only next to a power of two, which the steps on either side both round to.
    exponent = nodes.add("Floor", nodes.add("Div", nodes.add("Log", size), np.float32(np.log(2))))
    step = nodes.add("Pow", np.float32(2), nodes.add("Sub", exponent, np.float32(_MANTISSA_BITS)))
    rounded = nodes.add("Mul", nodes.add("Round", nodes.add("Div", scaled, step)), step)
    return nodes.add("Mul", rounded, scale)


def obstacle(layer: Layer) -> str | None:
    """Why TensorRT, which has the most fp8 kernels, has none for this layer."""
    if layer.kind is Kind.MATRIX:
        return None
    if layer.node.op_type != "Conv" or layer.node.attributes.get_int("group", 1) > 1:
        return f"there is no fp8 kernel for this kind of {layer.node.op_type}"
    outputs, inputs, *window = layer.shape
    if outputs % _CHANNEL_MULTIPLE or inputs % _CHANNEL_MULTIPLE:
        return f"fp8 convolutions take channels in multiples of {_CHANNEL_MULTIPLE}"
    if np.prod(window) > _LARGEST_WINDOW:
        return f"fp8 convolutions take windows of up to {_LARGEST_WINDOW} values"
    return None
