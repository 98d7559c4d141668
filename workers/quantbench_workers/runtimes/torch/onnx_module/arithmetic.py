"""Operators that work on each element, or sum up along axes."""

from collections.abc import Callable
from functools import reduce

import onnx_ir as ir
import torch
from torch import Tensor
from torch.nn import functional

from quantbench_workers.runtimes.torch.onnx_module.calls import (
    Call,
    Operator,
    ints,
    straight_through,
)


def _plain(function: Callable[..., Tensor]) -> Operator:
    return lambda _, *inputs: function(*inputs)


def _of_many(function: Callable[[Tensor, Tensor], Tensor]) -> Operator:
    return lambda _, *inputs: reduce(function, inputs)


def _reduction(function: Callable[[Tensor, list[int], bool], Tensor]) -> Operator:
    def operate(call: Call, x: Tensor, axes: Tensor | None = None) -> Tensor:
        chosen = list(call.get("axes", ints(axes)))
        if not chosen and call.get("noop_with_empty_axes"):
            raise NotImplementedError("noop_with_empty_axes")
        return function(x, chosen or list(range(x.ndim)), bool(call.get("keepdims", 1))).to(x.dtype)

    return operate


def _product(x: Tensor, axes: list[int], keep: bool) -> Tensor:
    for axis in axes:
        x = x.prod(axis, keepdim=True)
    return x if keep else x.squeeze(axes)


def _divide(a: Tensor, b: Tensor) -> Tensor:
    return torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc")


def _clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    return x if low is None and high is None else x.clamp(low, high)


def _cast(call: Call, x: Tensor) -> Tensor:
    name = ir.DataType(call.get("to")).numpy().name
    if not isinstance(dtype := getattr(torch, name, None), torch.dtype) or name.endswith("int4"):
        raise NotImplementedError(name)
    return x.to(dtype)


def _cumulative_sum(call: Call, x: Tensor, axis: Tensor) -> Tensor:
    call.require(exclusive=0, reverse=0)
    return x.cumsum(int(axis), dtype=x.dtype)


def _arg_max(call: Call, x: Tensor) -> Tensor:
    call.require(select_last_index=0)
    return x.argmax(call.get("axis", 0), keepdim=bool(call.get("keepdims", 1)))


def _dropout(call: Call, x: Tensor, _: object = None, training: Tensor | None = None) -> Tensor:
    call.require_one_output()
    if training is not None and training:
        raise NotImplementedError("training_mode")
    return x


_PLAIN: dict[str, Callable[..., Tensor]] = {
    "Abs": torch.abs,
    "Add": torch.add,
    "And": torch.logical_and,
    "CastLike": lambda x, like: x.to(like.dtype),
    "Ceil": torch.ceil,
    "Clip": _clip,
    "Cos": torch.cos,
    "Div": _divide,
    "Equal": torch.eq,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Floor": torch.floor,
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "HardSwish": functional.hardswish,
    "Identity": lambda x: x,
    "IsNaN": torch.isnan,
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "Log": torch.log,
    "Mish": functional.mish,
    "Mul": torch.mul,
    "Neg": torch.neg,
    "Not": torch.logical_not,
    "Or": torch.logical_or,
    "Pow": lambda x, power: torch.pow(x, power).to(x.dtype),
    "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
    "Reciprocal": torch.reciprocal,
    "Relu": torch.relu,
    "Round": lambda x: straight_through(x, x.round()),  # as in an emulated number format
    "Sigmoid": torch.sigmoid,
    "Sign": torch.sign,
    "Sin": torch.sin,
    "Softplus": functional.softplus,
    "Sqrt": torch.sqrt,
    "Sub": torch.sub,
    "Tanh": torch.tanh,
    "Where": torch.where,
    "Xor": torch.logical_xor,
}

OPERATORS: dict[str, Operator] = {
    **{name: _plain(function) for name, function in _PLAIN.items()},
    "ArgMax": _arg_max,
    "Cast": _cast,
    "CumSum": _cumulative_sum,
    "Dropout": _dropout,
    "Elu": lambda call, x: functional.elu(x, call.get("alpha", 1.0)),
    "Gelu": lambda call, x: functional.gelu(x, approximate=call.get("approximate", "none")),
    "HardSigmoid": lambda call, x: (call.get("alpha", 0.2) * x + call.get("beta", 0.5)).clamp(0, 1),
    "LeakyRelu": lambda call, x: functional.leaky_relu(x, call.get("alpha", 0.01)),
    "LogSoftmax": lambda call, x: x.log_softmax(call.get("axis", -1)),
    "Max": _of_many(torch.maximum),
    "Min": _of_many(torch.minimum),
    "Mod": lambda call, a, b: torch.fmod(a, b) if call.get("fmod") else torch.remainder(a, b),
    "ReduceL2": _reduction(lambda x, axes, keep: torch.linalg.vector_norm(x, 2, axes, keep)),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMin": _reduction(torch.amin),
    "ReduceProd": _reduction(_product),
    "ReduceSum": _reduction(torch.sum),
    "Softmax": lambda call, x: x.softmax(call.get("axis", -1)),
    "Sum": _of_many(torch.add),
}
