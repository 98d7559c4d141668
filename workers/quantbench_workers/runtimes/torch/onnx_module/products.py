"""Matrix products, and the norms between them."""

import torch
from torch import Tensor
from torch.nn import functional

from quantbench_workers.runtimes.torch.onnx_module.calls import Call, Operator, along


def _gemm(call: Call, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    product = (a.T if call.get("transA") else a) @ (b.T if call.get("transB") else b)
    product = product.mul(call.get("alpha", 1.0))
    return product if c is None else product.add(c, alpha=call.get("beta", 1.0))


def _epsilon(call: Call) -> float:
    return float(call.get("epsilon", 1e-5))


def _layer_norm(call: Call, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> Tensor:
    call.require_one_output()
    return layer_norm(x, call.get("axis", -1), scale, bias, _epsilon(call))


def layer_norm(x: Tensor, axis: int, scale: Tensor, bias: Tensor | None, epsilon: float) -> Tensor:
    """In one kernel, unless the scale or the bias must be broadcast or converted."""
    shape = x.shape[axis:]
    if all(each is None or (each.shape, each.dtype) == (shape, x.dtype) for each in (scale, bias)):
        return functional.layer_norm(x, shape, scale, bias, epsilon)
    result = functional.layer_norm(x, shape, eps=epsilon) * scale
    return result if bias is None else result + bias


def centred(codes: Tensor, zero: Tensor | None) -> Tensor:
    """For the integer products that got no kernel. float32 is exact for sums up to 2 ** 24."""
    return codes.float() if zero is None else codes.float() - zero


def _matmul_integer(
    _: Call, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    if a_zero is not None and a_zero.numel() > 1:
        raise NotImplementedError("a zero point for each row")
    with torch.autocast(a.device.type, enabled=False):
        return (centred(a, a_zero) @ centred(b, b_zero)).int()


def _rms_norm(call: Call, x: Tensor, scale: Tensor) -> Tensor:
    return functional.rms_norm(x, list(x.shape[call.get("axis", -1) :]), eps=_epsilon(call)) * scale


def _batch_norm(
    call: Call, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor
) -> Tensor:
    call.require(training_mode=0)
    gain = scale / (variance + _epsilon(call)).sqrt()
    return x * along(gain, 1, x.ndim) + along(bias - mean * gain, 1, x.ndim)


def _group_norm(call: Call, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    groups = call.get("num_groups", x.shape[1])  # InstanceNormalization has one for each channel
    scale, bias = (each.repeat_interleave(x.shape[1] // len(each)) for each in (scale, bias))
    return torch.group_norm(x, groups, scale, bias, _epsilon(call))


OPERATORS: dict[str, Operator] = {
    "BatchNormalization": _batch_norm,
    "Einsum": lambda call, *operands: torch.einsum(call.get("equation"), *operands),
    "Gemm": _gemm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _group_norm,
    "LayerNormalization": _layer_norm,
    "MatMul": lambda _, a, b: a @ b,
    "MatMulInteger": _matmul_integer,
    "RMSNormalization": _rms_norm,
}
