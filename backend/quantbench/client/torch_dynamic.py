"""torch cannot export the layers of `quantize_dynamic`. This writes their arithmetic in ONNX."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

_ZERO = 128


@contextmanager
def dynamic_layers_exportable(module: torch.nn.Module) -> Iterator[None]:
    from torch.ao.nn.quantized.dynamic import Linear

    layers = [each for each in module.modules() if isinstance(each, Linear)]
    try:
        for layer in layers:
            layer.forward = partial(_forward, *_unpacked(layer))  # type: ignore[method-assign]
        yield
    finally:
        for layer in layers:
            vars(layer).pop("forward", None)


def traceable(
    module: torch.nn.Module, flatten: Callable[[Any], dict[str, Tensor]], *, is_plain: bool
) -> torch.nn.Module:
    """torch first traces a quantized module, and then takes no default arguments or dicts.

    Nor does it take an output that is not plain, such as a dataclass.
    """

    class OnlyTensors(torch.nn.Module):
        def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
            return tuple(flatten(module(*inputs)).values())

    is_quantized = any(hasattr(each, "_packed_params") for each in module.modules())
    if (is_plain and not is_quantized) or isinstance(module, torch.jit.ScriptModule):
        return module
    wrapper = OnlyTensors()
    wrapper.add_module("model", module)
    return wrapper.eval()


def _unpacked(layer: Any) -> tuple[Tensor, Tensor, Tensor | None, bool]:
    """The weight as [input, output], its scales, the bias, and whether a ReLU is fused in."""
    weight, bias, has_relu = layer.weight(), layer.bias(), "ReLU" in type(layer).__name__
    bias = None if bias is None else bias.detach()
    if not weight.is_quantized:  # float16, which torch only stores
        return weight.detach().T.contiguous(), torch.ones(1), bias, has_relu
    if weight.qscheme() == torch.per_tensor_affine:
        scales, zeros = torch.tensor([weight.q_scale()]), torch.tensor(weight.q_zero_point())
    else:
        scales, zeros = weight.q_per_channel_scales().float(), weight.q_per_channel_zero_points()
    if zeros.any():
        raise ValueError("its dynamically quantized weights are not symmetric.")
    # Unsigned, since without VNNI onnxruntime's sums overflow on signed weights of 8 bits.
    unsigned = (weight.int_repr().int() + _ZERO).to(torch.uint8)
    return unsigned.T.contiguous(), scales, bias, has_relu


def _forward(
    weight: Tensor, scales: Tensor, bias: Tensor | None, has_relu: bool, x: Tensor
) -> Tensor:
    in_integers: Any = _IntegerProduct.apply
    result: Tensor = x @ weight if weight.is_floating_point() else in_integers(x, weight, scales)
    result = result if bias is None else result + bias
    return result.relu() if has_relu else result


class _IntegerProduct(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, x: Tensor, weight: Tensor, scales: Tensor) -> Tensor:
        return x @ ((weight.int() - _ZERO) * scales)  # only its shape matters, to the trace

    @staticmethod
    def symbolic(graph: Any, x: Any, weight: Any, scales: Any) -> Any:
        integers, scale, zero = graph.op("DynamicQuantizeLinear", x, outputs=3)
        weight_zero = graph.op("Constant", value_t=torch.tensor(_ZERO, dtype=torch.uint8))
        sums = graph.op("MatMulInteger", integers, weight, zero, weight_zero)
        widened = graph.op("Cast", sums, to_i=1)  # to float
        return graph.op("Mul", widened, graph.op("Mul", scale, scales))
