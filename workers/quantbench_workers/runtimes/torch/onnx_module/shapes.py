"""Operators that move or pick values, and compute none."""

import math

import numpy as np
import torch
from torch import Tensor

from quantbench_workers.runtimes.torch.onnx_module.calls import Call, Operator, ints, to_torch


def _reshape(call: Call, x: Tensor, shape: Tensor) -> Tensor:
    copies = not call.get("allowzero")
    return x.reshape([x.shape[i] if copies and not n else n for i, n in enumerate(ints(shape))])


def _flatten(call: Call, x: Tensor) -> Tensor:
    axis = call.get("axis", 1)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _unsqueeze(_: Call, x: Tensor, axes: Tensor) -> Tensor:
    for axis in sorted(each % (x.ndim + axes.numel()) for each in ints(axes)):
        x = x.unsqueeze(axis)
    return x


def _slice(
    _: Call,
    x: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    count = starts.numel()
    for start, end, axis, step in zip(
        ints(starts),
        ints(ends),
        ints(axes) or range(count),
        ints(steps) or [1] * count,
        strict=True,
    ):
        size = x.shape[axis]
        places = range(size)[max(start, -size) : end : step]
        if step == 1:
            x = x.narrow(axis, places.start, len(places))
        else:  # torch's slices cannot go backwards
            x = x.index_select(axis, torch.tensor(places, dtype=torch.int64, device=x.device))
    return x


def _split(call: Call, x: Tensor, sizes: Tensor | None = None) -> tuple[Tensor, ...]:
    axis = call.get("axis", 0)
    return torch.split(x, ints(sizes) or math.ceil(x.shape[axis] / len(call.node.outputs)), axis)


def _gather(call: Call, x: Tensor, indices: Tensor) -> Tensor:
    axis = call.get("axis", 0) % x.ndim
    picked = x.index_select(axis, indices.reshape(-1) % x.shape[axis])
    return picked.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def _gather_elements(call: Call, x: Tensor, indices: Tensor) -> Tensor:
    axis = call.get("axis", 0)
    return x.gather(axis, indices.long() % x.shape[axis])


def _pad(
    call: Call, x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None
) -> Tensor:
    amounts, mode = ints(pads), call.get("mode", "constant")
    chosen = [axis % x.ndim for axis in ints(axes) or range(x.ndim)]
    for axis, before, after in zip(chosen, amounts, amounts[len(chosen) :], strict=False):
        if not (before or after):
            continue
        size = x.shape[axis]
        if mode == "constant":
            widths = [0, 0] * (x.ndim - 1 - axis) + [before, after]
            filling = value.item() if value is not None and value.numel() else 0
            x = torch.nn.functional.pad(x, widths, value=filling)
        elif mode in ("edge", "reflect") and max(before, after) < size and min(before, after) >= 0:
            places = torch.arange(-before, size + after, device=x.device)
            mirrored = size - 1 - (size - 1 - places.abs()).abs()
            x = x.index_select(axis, places.clamp(0, size - 1) if mode == "edge" else mirrored)
        else:
            raise NotImplementedError(f"mode={mode}")
    return x


def _depth_to_space(call: Call, x: Tensor) -> Tensor:
    size, (batch, _, height, width) = call.get("blocksize"), x.shape
    if call.get("mode", "DCR") == "DCR":
        x = x.reshape(batch, size * size, -1, height, width).transpose(1, 2)
    return torch.pixel_shuffle(x.reshape(batch, -1, height, width), size)


def _constant_of_shape(call: Call, shape: Tensor) -> Tensor:
    value = torch.zeros(1) if call.get("value") is None else to_torch(call.get("value").numpy())
    # Made on the device, since a CUDA graph cannot copy from the host.
    return torch.full((), value.item(), dtype=value.dtype, device=shape.device).expand(ints(shape))


def _shape(call: Call, x: Tensor) -> Tensor:
    sizes = x.shape[call.get("start") : call.get("end")]
    return torch.tensor(sizes, dtype=torch.int64, device=x.device)


def _range(_: Call, start: Tensor, end: Tensor, step: Tensor) -> Tensor:
    count = max(math.ceil((end.item() - start.item()) / step.item()), 0)
    return start + step * torch.arange(count, dtype=start.dtype, device=start.device)


def _trilu(call: Call, x: Tensor, diagonal: Tensor | None = None) -> Tensor:
    offset = 0 if diagonal is None else int(diagonal)
    return x.triu(offset) if call.get("upper", 1) else x.tril(offset)


OPERATORS: dict[str, Operator] = {
    "Concat": lambda call, *parts: torch.cat(parts, call.get("axis")),
    "ConstantOfShape": _constant_of_shape,
    "DepthToSpace": _depth_to_space,
    "Expand": lambda _, x, shape: x.expand(np.broadcast_shapes(x.shape, ints(shape))),
    "Flatten": _flatten,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Shape": _shape,
    "Size": lambda _, x: torch.tensor(x.numel(), device=x.device),
    "Slice": _slice,
    "Split": _split,
    "Squeeze": lambda _, x, axes=None: x.squeeze() if axes is None else x.squeeze(ints(axes)),
    "Tile": lambda _, x, repeats: x.repeat(ints(repeats)),
    "Transpose": lambda call, x: x.permute(*call.get("perm", range(x.ndim)[::-1])),
    "Trilu": _trilu,
    "Unsqueeze": _unsqueeze,
}
