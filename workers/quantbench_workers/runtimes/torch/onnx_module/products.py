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
    result = functional.layer_norm(x, x.shape[call.get("axis", -1) :], eps=_epsilon(call)) * scale
    return result if bias is None else result + bias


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
    "RMSNormalization": _rms_norm,
}
