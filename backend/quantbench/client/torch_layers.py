"""Common layers of torch.nn that its exporter fails on, in a form that it takes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence


@contextmanager
def attention_unfused() -> Iterator[None]:
    """In eval mode, torch's own attention layers call fused kernels that ONNX lacks."""
    was_fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fused)


@contextmanager
def layers_exportable(module: nn.Module) -> Iterator[None]:
    with ExitStack() as undoing:
        for layer in module.modules():
            if isinstance(layer, nn.RNNBase):
                undoing.enter_context(layer.register_forward_hook(_using_packed_output))
            elif isinstance(layer, nn.MultiheadAttention):
                undoing.enter_context(layer.register_forward_pre_hook(_apart, with_kwargs=True))
            elif type(layer) is nn.RMSNorm and "forward" not in vars(layer):
                vars(layer)["forward"] = partial(_rms_norm, layer)
                undoing.callback(vars(layer).pop, "forward")
        yield


def _apart(_layer: nn.Module, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Where key and value are one tensor, the exporter writes the example's length in."""
    if "value" in keywords:
        return inputs, {**keywords, "value": keywords["value"].clone()}
    return (*inputs[:2], *(each.clone() for each in inputs[2:3]), *inputs[3:]), keywords


def _rms_norm(layer: Any, x: Tensor) -> Tensor:
    axes = tuple(range(-len(layer.normalized_shape), 0))
    epsilon = torch.finfo(x.dtype).eps if layer.eps is None else layer.eps
    normalized = x / (x.pow(2).mean(axes, keepdim=True) + epsilon).sqrt()
    return normalized if layer.weight is None else normalized * layer.weight


def _using_packed_output(_layer: nn.Module, _inputs: Any, result: Any) -> Any:
    """The exporter crashes if only the last state is used, so this adds a zero from the output."""
    output, state = result
    if not isinstance(output, PackedSequence):
        return result
    zero = pad_packed_sequence(output)[0][0, 0, 0] * 0
    return output, tuple(x + zero for x in state) if isinstance(state, tuple) else state + zero
