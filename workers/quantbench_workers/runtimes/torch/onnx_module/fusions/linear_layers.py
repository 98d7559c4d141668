"""Find the layers that are one matrix product: MatMul, Gemm and 1×1 convolutions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import onnx_ir as ir
import torch
from torch import Tensor

from quantbench_workers.graph.editing import input_of, operator
from quantbench_workers.runtimes.torch.onnx_module.fusions.matching import (
    is_stored,
    made_by,
    other_input,
    read_only_by,
    stored,
)
from quantbench_workers.runtimes.torch.onnx_module.quantizers import implied_zero, is_covered

_PLAIN = {"alpha": 1.0, "beta": 1.0, "transA": 0, "group": 1}
_CODES = {torch.int8: (torch.int8, torch.uint8), torch.float8_e4m3fn: (torch.float8_e4m3fn,)}


class Static(NamedTuple):
    """An input and a weight in 8 bits. Their product, times `scales`, is the layer's."""

    scales: Tensor  # in float32: one, or one for each output
    zero: Tensor  # the input's, in its type
    dtype: torch.dtype  # of the result


class Dynamic(NamedTuple):
    """The same, where the graph works these out for each call."""

    scales: ir.Value
    zero: ir.Value


@dataclass(frozen=True)
class LinearLayer:
    node: ir.Node
    last: ir.Node  # which gives its result, with the bias
    input: ir.Value
    weight: ir.Value
    bias: Tensor | None
    quantization: Static | Dynamic | None = None

    @property
    def is_convolution(self) -> bool:
        return _is_convolution(self.node)

    def rows(self) -> Tensor:
        """The weight, with a row for each output."""
        weight = stored(self.weight)
        return weight.flatten(1) if _output_axis(self.node) == 0 else weight.T


def linear_layer(node: ir.Node) -> LinearLayer | None:
    """None also for one whose weight alone is quantized, or in a way that no kernel takes."""
    if operator(node) not in ("MatMul", "Gemm", "Conv", "MatMulInteger", "ConvInteger"):
        return None
    x, weight = node.inputs[:2]
    if x is None or weight is None or is_stored(x) or not is_stored(weight):
        return None
    widening = made_by(weight, "DequantizeLinear")
    weight = widening.inputs[0] if widening and widening.inputs[0] else weight
    shape = weight.const_value.shape.numpy() if weight.const_value else stored(weight).shape
    if not _is_one_product(node, shape):
        return None
    outputs, quantization = shape[_output_axis(node)], None
    if "Integer" in node.op_type:
        return _dynamic(node, x, weight, outputs)
    if widening:
        source = made_by(x, "DequantizeLinear")
        if not (source and (quantization := _static(node, source, widening))):
            return None
        x = source.inputs[0] or x
    if (own := input_of(node, 2)) is None:
        last, bias = _added_bias(node, node, outputs)
    elif is_stored(own) and stored(own).shape == (outputs,):
        last, bias = node, stored(own)
    else:
        return None
    return LinearLayer(node, last, x, weight, bias, quantization)


def _is_convolution(node: ir.Node) -> bool:
    return node.op_type.startswith("Conv")


def _output_axis(node: ir.Node) -> int:
    return 0 if _is_convolution(node) or node.attributes.get_int("transB") else 1


def _is_one_product(node: ir.Node, shape: Sequence[int]) -> bool:
    given = {name: attribute.value for name, attribute in node.attributes.items()}
    if any(given.get(name, plain) != plain for name, plain in _PLAIN.items()):
        return False
    if _is_convolution(node):
        return set(shape[2:]) == {1} and not any(given.get("pads", ()))
    return len(shape) == 2


def _static(node: ir.Node, of_input: ir.Node, of_weight: ir.Node) -> Static | None:
    """From the two DequantizeLinear nodes."""
    if not (is_covered(of_input) and is_stored(of_input.inputs[1])):
        return None
    if (zero := _zero_point(of_input)) is None or not _is_zero(input_of(of_weight, 2)):
        return None
    scale, (codes, scales) = stored(of_input.inputs[1]), map(stored, of_weight.inputs[:2])
    by_output = of_weight.attributes.get_int("axis", 1) % codes.ndim == _output_axis(node)
    if scale.numel() > 1 or not (scales.numel() == 1 or by_output):
        return None
    if zero.dtype not in _CODES.get(codes.dtype, ()):
        return None
    return Static((scale.float() * scales.float()).flatten(), zero.reshape(()), scale.dtype)


def _zero_point(widening: ir.Node) -> Tensor | None:
    """In the type of the codes. Our fp8 files have none, and their QuantizeLinear names it."""
    if (given := input_of(widening, 2)) is not None:
        return stored(given) if is_stored(given) else None
    quantizer = made_by(widening.inputs[0], "QuantizeLinear")
    if quantizer and is_covered(quantizer) and input_of(quantizer, 2) is None:
        return implied_zero(quantizer)
    return None


def _dynamic(node: ir.Node, x: ir.Value, weight: ir.Value, outputs: int) -> LinearLayer | None:
    """DynamicQuantizeLinear, the integer product, a Cast, and a Mul by both scales."""
    quantizer, cast = made_by(x, "DynamicQuantizeLinear"), read_only_by(node.outputs[0], "Cast")
    scaling = read_only_by(cast.outputs[0], "Mul") if cast else None
    both = made_by(other_input(scaling, cast.outputs[0]), "Mul") if cast and scaling else None
    if not (quantizer and scaling and both) or quantizer.outputs[1] not in both.inputs:
        return None
    own, zero = other_input(both, quantizer.outputs[1]), quantizer.outputs[2]
    if not is_stored(own) or stored(own).shape not in ((), (1,), _along(node, weight, outputs)):
        return None
    is_signed = stored(weight).dtype == torch.int8 and _is_zero(input_of(node, 3))
    if not is_signed or input_of(node, 2) is not zero:
        return None
    last, bias = _added_bias(node, scaling, outputs, _along(node, weight, outputs))
    return LinearLayer(node, last, x, weight, bias, Dynamic(both.outputs[0], zero))


def _along(node: ir.Node, weight: ir.Value, outputs: int) -> tuple[int, ...]:
    """The shape of a constant with one number for each of the layer's outputs."""
    return (outputs, *stored(weight).shape[2:]) if _is_convolution(node) else (outputs,)


def _added_bias(
    node: ir.Node, last: ir.Node, outputs: int, shape: tuple[int, ...] | None = None
) -> tuple[ir.Node, Tensor | None]:
    if (add := read_only_by(last.outputs[0], "Add")) and (shape or not _is_convolution(node)):
        bias = other_input(add, last.outputs[0])
        if is_stored(bias) and stored(bias).shape == (shape or (outputs,)):
            return add, stored(bias).flatten()
    return last, None


def _is_zero(value: ir.Value | None) -> bool:
    return value is None or (is_stored(value) and not stored(value).float().any())
