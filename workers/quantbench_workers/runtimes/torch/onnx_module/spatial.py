"""Convolutions, pools and resizing."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from quantbench_workers.graph.windows import Window
from quantbench_workers.runtimes.torch.onnx_module.calls import Call, Operator, along, ints
from quantbench_workers.runtimes.torch.onnx_module.products import centred

Padding = Sequence[tuple[int, int]]


def _padded(x: Tensor, padding: Padding, value: float = 0) -> Tensor:
    """A negative amount cuts."""
    widths = [amount for pair in reversed(padding) for amount in pair]
    return functional.pad(x, widths, value=value) if any(widths) else x


def _by_rank(x: Tensor, *functions: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Not torch.convolution, which takes any rank, but which autocast passes over on a CPU."""
    if not 3 <= x.ndim <= 5:
        raise NotImplementedError(f"{x.ndim - 2} axes")
    return functions[x.ndim - 3]


def _conv(call: Call, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    window = Window.of(call.node, weight.shape[2:])
    padding = window.padding(x.shape[2:])
    common = [min(pair) for pair in padding]
    x = _padded(x, [(a - c, b - c) for (a, b), c in zip(padding, common, strict=True)])
    convolve = _by_rank(x, torch.conv1d, torch.conv2d, torch.conv3d)
    return convolve(x, weight, bias, window.strides, common, window.dilations, call.get("group", 1))


def _conv_integer(
    call: Call, x: Tensor, weight: Tensor, x_zero: Tensor | None = None, zero: Tensor | None = None
) -> Tensor:
    zero = None if zero is None else along(zero, 0, weight.ndim)
    with torch.autocast(x.device.type, enabled=False):
        return _conv(call, centred(x, x_zero), centred(weight, zero)).round().int()


def _conv_transpose(call: Call, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    call.require(auto_pad="NOTSET", output_shape=None)
    window, zeros = Window.of(call.node, weight.shape[2:]), [0] * (x.ndim - 2)
    convolve = _by_rank(x, torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d)
    groups = call.get("group", 1)
    whole = convolve(x, weight, None, window.strides, zeros, zeros, groups, window.dilations)
    extras = zip(window.padding(zeros), call.get("output_padding", zeros), strict=True)
    result = _padded(whole, [(-before, extra - after) for (before, after), extra in extras])
    return result if bias is None else result + along(bias, 1, x.ndim)


def _overhang(call: Call, window: Window, sizes: Sequence[int]) -> Padding:
    """What `ceil_mode` adds to the padding. No window may start beyond the input."""
    extras = []
    for size, (before, after), stride, span in zip(
        sizes, window.padding(sizes), window.strides, window.spans, strict=True
    ):
        last = math.ceil((size + before + after - span) / stride) * stride
        counts = call.get("ceil_mode") and last < size + before
        extras.append((0, last + span - size - before - after if counts else 0))
    return extras


def _max_pool(call: Call, x: Tensor) -> Tensor:
    call.require_one_output()
    window, sizes = Window.of(call.node, call.get("kernel_shape")), x.shape[2:]
    for padding in (window.padding(sizes), _overhang(call, window, sizes)):
        x = _padded(x, padding, -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min)
    pool = (functional.max_pool1d, functional.max_pool2d, functional.max_pool3d)[len(sizes) - 1]
    pooled: Tensor = pool(x, window.kernel, window.strides, 0, window.dilations)
    return pooled


def _average_pool(call: Call, x: Tensor) -> Tensor:
    window, sizes = Window.of(call.node, call.get("kernel_shape")), x.shape[2:]
    if window.spans != window.kernel:
        raise NotImplementedError("dilations")
    pool = (functional.avg_pool1d, functional.avg_pool2d, functional.avg_pool3d)[len(sizes) - 1]

    def pooled(values: Tensor, filling: float) -> Tensor:
        values = _padded(values, window.padding(sizes), filling)
        return pool(_padded(values, _overhang(call, window, sizes)), window.kernel, window.strides)

    return pooled(x, 0) / pooled(x.new_ones(1, 1, *sizes), call.get("count_include_pad", 0))


def _resize(
    call: Call,
    x: Tensor,
    _: object = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
) -> Tensor:
    call.require(antialias=0, keep_aspect_ratio_policy="stretch")
    mode = call.get("mode", "nearest")
    if mode == "cubic":
        raise NotImplementedError("mode=cubic")
    for index, axis in enumerate(call.get("axes", range(x.ndim))):
        old = x.shape[axis]
        if scales is not None and scales.numel():
            new, scale = int(scales[index] * old), float(scales[index])
        else:
            new, scale = ints(sizes)[index], ints(sizes)[index] / old
        if scale == 1:
            continue
        places = _sources(call, old, new, scale, x.device).clamp(0, old - 1)
        if mode == "nearest":
            x = x.index_select(
                axis, _NEAREST[call.get("nearest_mode", "round_prefer_floor")](places).long()
            )
        else:
            low, high = (
                x.index_select(axis, each.long()) for each in (places.floor(), places.ceil())
            )
            x = torch.lerp(low, high, along(places.frac().to(x.dtype), axis, x.ndim))
    return x


def _sources(call: Call, old: int, new: int, scale: float, device: torch.device) -> Tensor:
    """Where in the input each place of the output lies."""
    places = torch.arange(new, dtype=torch.float32, device=device)
    match call.get("coordinate_transformation_mode", "half_pixel"):
        case "asymmetric":
            return places / scale
        case "align_corners":
            return places * (old - 1) / max(new - 1, 1)
        case "pytorch_half_pixel" if new == 1:
            return places
        case "half_pixel" | "pytorch_half_pixel":
            return (places + 0.5) / scale - 0.5
        case other:
            raise NotImplementedError(f"coordinate_transformation_mode={other}")


_NEAREST: dict[str, Callable[[Tensor], Tensor]] = {
    "floor": torch.floor,
    "ceil": torch.ceil,
    "round_prefer_floor": lambda places: torch.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: torch.floor(places + 0.5),
}

OPERATORS: dict[str, Operator] = {
    "AveragePool": _average_pool,
    "Conv": _conv,
    "ConvInteger": _conv_integer,
    "ConvTranspose": _conv_transpose,
    "GlobalAveragePool": lambda _, x: x.mean(list(range(2, x.ndim)), keepdim=True),
    "GlobalMaxPool": lambda _, x: x.amax(list(range(2, x.ndim)), keepdim=True),
    "MaxPool": _max_pool,
    "Resize": _resize,
}
