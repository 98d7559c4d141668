"""Quantizers. Integers carry no gradient, so a trip through them and back is also one operator."""

import onnx_ir as ir
import torch
from torch import Tensor

from quantbench_workers.graph.editing import constant, input_of, is_constant, operator
from quantbench_workers.runtimes.torch.onnx_module.calls import (
    Call,
    Operator,
    along,
    straight_through,
)

_HALVES = {ir.DataType.FLOAT16: torch.float16, ir.DataType.BFLOAT16: torch.bfloat16}
_FP8 = torch.float8_e4m3fn
_PLAIN = {"block_size": 0, "saturate": 1}
_CODES = {
    ir.DataType.FLOAT8E4M3FN: _FP8,
    ir.DataType.INT8: torch.int8,
    ir.DataType.UINT8: torch.uint8,
}


def is_covered(node: ir.Node) -> bool:
    """Whether the operators here take this QuantizeLinear or DequantizeLinear."""
    types = {value.dtype for value in node.inputs if value and value.dtype}
    odd = {each for each in types if each.bitwidth < 8 or each.name.startswith("FLOAT8")}
    odd -= {ir.DataType.FLOAT8E4M3FN}
    is_plain = all(Call(node).get(name, plain) == plain for name, plain in _PLAIN.items())
    return is_plain and not odd and Call(node).get("output_dtype", 0) in (0, *_CODES)


def implied_zero(quantizer: ir.Node) -> Tensor:
    """For a QuantizeLinear that has none, in the type of its codes."""
    return torch.zeros((), dtype=_code_type(Call(quantizer), None))


def _grid(call: Call, x: Tensor, scale: Tensor, zero: Tensor | None) -> tuple[Tensor, Tensor]:
    call.require(**_PLAIN)
    zero = torch.zeros_like(scale) if zero is None else zero.to(scale.dtype)
    axis = call.get("axis", 1)
    return along(scale, axis, x.ndim), along(zero, axis, x.ndim)


def _code_type(call: Call, zero: Tensor | None) -> torch.dtype:
    declared = value.dtype if (value := input_of(call.node, 2)) else None
    if declared and declared.bitwidth < 8:
        raise NotImplementedError(f"{declared}")
    if zero is not None:
        return zero.dtype
    if (named := ir.DataType(call.get("output_dtype") or ir.DataType.UINT8)) not in _CODES:
        raise NotImplementedError(f"{named}")
    return _CODES[named]


def _quantize(call: Call, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    dtype, (scale, offset) = _code_type(call, zero), _grid(call, x, scale, zero)
    # float16 tells a hundred steps from the next half step, and bfloat16 does not.
    is_exact = x.dtype == torch.float16 and dtype.itemsize == 1
    steps = (x.detach() if is_exact else x.detach().float()) / scale
    if dtype == _FP8:  # before torch 2.14, a number beyond the range would become NaN
        return steps.clamp_(torch.finfo(_FP8).min, torch.finfo(_FP8).max).to(_FP8)
    steps.round_()
    if zero is not None and ((stored := constant(call.node.inputs[2])) is None or stored.any()):
        steps.add_(offset)
    return steps.clamp_(torch.iinfo(dtype).min, torch.iinfo(dtype).max).to(dtype)


def _dequantize(call: Call, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    call.require(output_dtype=0)
    scale, offset = _grid(call, x, scale, zero)
    return (x.to(scale.dtype) - offset) * scale


def dynamic_quantize(x: Tensor, dtype: torch.dtype = torch.uint8) -> tuple[Tensor, Tensor, Tensor]:
    """As int8, the codes and the zero point are both less by 128."""
    limits = torch.iinfo(dtype)
    low, high = torch.aminmax(x.detach())
    low, high = low.clamp(max=0), high.clamp(min=0)
    scale = torch.where(high > low, (high - low) / 255, 1)
    zero = limits.min - (low / scale).round()
    steps = (x.detach() / scale).round_().add_(zero).clamp_(limits.min, limits.max)
    return steps.to(dtype), scale, zero.to(dtype)


def start_of_round_trip(node: ir.Node) -> ir.Node | None:
    """If this node only undoes the rounding conversion before it, that conversion."""
    start = node.inputs[0].producer() if node.inputs and node.inputs[0] else None
    if start is None:
        return None
    match operator(start), operator(node):
        case "QuantizeLinear", "DequantizeLinear":
            grids = [[constant(value) for value in each.inputs[1:]] for each in (start, node)]
            plain = [[x.item() for x in grid if x is not None and x.size == 1] for grid in grids]
            return start if plain[0] == plain[1] and len(plain[0]) == 2 else None
        case "DynamicQuantizeLinear", "DequantizeLinear":
            return start if tuple(start.outputs) == tuple(node.inputs) else None
        case "Cast", "Cast":
            types = [each.attributes.get_int("to") for each in (start, node)]
            return start if types[0] in _HALVES and types[1] == ir.DataType.FLOAT else None
    return None


def leaves_integers(node: ir.Node) -> bool:
    """Whether it quantizes a computed tensor for more than a round trip: no gradient passes."""
    if operator(node) not in ("QuantizeLinear", "DynamicQuantizeLinear") or is_constant(
        node.inputs[0]
    ):
        return False
    return any(start_of_round_trip(reader) is not node for reader in node.outputs[0].consumers())


def round_trip(
    call: Call, x: Tensor, scale: Tensor | None = None, zero: Tensor | None = None
) -> Tensor:
    """`call` is that of the trip's start, and the inputs are too."""
    if call.node.op_type == "Cast":
        return straight_through(x.float(), x.to(_HALVES[call.get("to")]).float())
    if scale is None or zero is None:
        _, scale, zero = dynamic_quantize(x)
    if zero.dtype == _FP8:
        return straight_through(x, _quantize(call, x, scale, zero).to(scale.dtype) * scale)
    limits = torch.iinfo(_code_type(call, zero))
    return torch.fake_quantize_per_tensor_affine(x, float(scale), int(zero), limits.min, limits.max)


OPERATORS: dict[str, Operator] = {
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": lambda _, x: dynamic_quantize(x),
    "QuantizeLinear": _quantize,
}
