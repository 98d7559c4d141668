"""softmax(query @ keys * scale + masks) @ values, as torch's fused attention."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor
from torch.nn import functional

from quantbench_workers.graph.editing import only_reader, operator
from quantbench_workers.runtimes.torch.onnx_module.calls import Fusion
from quantbench_workers.runtimes.torch.onnx_module.fusions.matching import (
    before_casts,
    is_stored,
    made_by,
    scalar,
)

_HIDING = -6e4  # a score below this counts only in a row that has no other


class _Fill(NamedTuple):
    """A mask of flags, by which scores are replaced. Any other mask is added to them."""

    number: float
    where: bool

    def apply(self, flags: Tensor, scores: Tensor) -> Tensor:
        if self.number < torch.finfo(scores.dtype).min:
            scores = scores.float()  # as the file did, with a Cast that the match passed over
        if self.where:
            return torch.where(flags, self.number, scores)
        return torch.where(flags, scores, self.number)


@dataclass(frozen=True)
class _Scores:
    product: ir.Node
    scale: float = 1.0
    masks: tuple[tuple[ir.Value, _Fill | None], ...] = ()


def attention_ending_in(last: ir.Node) -> Fusion | None:
    if not _multiplies_activations(last):
        return None
    weights, zeroes_hidden_rows = before_casts(last.inputs[0]), False
    if (guard := made_by(weights, "Where")) and (test := made_by(guard.inputs[0], "IsNaN")):
        weights, zeroes_hidden_rows = before_casts(guard.inputs[2]), True
        if scalar(guard.inputs[1]) != 0 or before_casts(test.inputs[0]) is not weights:
            return None
    softmax = made_by(weights, "Softmax")
    if not softmax or not (scores := _scores(softmax.inputs[0])):
        return None
    axis, fills = softmax.attributes.get_int("axis", -1), [fill for _, fill in scores.masks]
    inputs = [*scores.product.inputs, last.inputs[1], *(value for value, _ in scores.masks)]
    function = partial(_attend, scores.scale, fills, axis, zeroes_hidden_rows)
    return Fusion(scores.product, list(filter(None, inputs)), function)


def _multiplies_activations(node: ir.Node) -> bool:
    return operator(node) == "MatMul" and not any(map(is_stored, node.inputs))


def _scores(value: ir.Value | None) -> _Scores | None:
    value = before_casts(value)
    if value is None or not only_reader(value) or (node := value.producer()) is None:
        return None
    if _multiplies_activations(node):
        return _Scores(node)
    if operator(node) not in ("Add", "Div", "Mul", "Where"):
        return None
    first, second = node.inputs[-2:]
    for own, other in [(first, second)] + [(second, first)] * (node.op_type != "Div"):
        if other and (scores := _scores(own)):
            return _extended(scores, node, other)
    return None


def _extended(scores: _Scores, node: ir.Node, other: ir.Value) -> _Scores | None:
    number = scalar(other)
    if node.op_type == "Add":
        return replace(scores, masks=(*scores.masks, (other, None)))
    if node.op_type == "Where" and node.inputs[0] and number is not None and number < _HIDING:
        mask = node.inputs[0], _Fill(number, where=other is node.inputs[1])
        return replace(scores, masks=(*scores.masks, mask))
    if node.op_type in ("Mul", "Div") and number is not None and number > 0 and not scores.masks:
        return replace(scores, scale=scores.scale * number ** (1 if node.op_type == "Mul" else -1))
    return None


def _attend(
    scale: float,
    fills: Sequence[_Fill | None],
    axis: int,
    zeroes_hidden_rows: bool,
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    *masks: Tensor,
) -> Tensor:
    """`keys` come transposed."""
    if not _fits_the_kernel(query, keys, values, masks, axis):
        weights = _masked(query @ keys * scale, fills, masks).softmax(axis)
        return (weights.nan_to_num() if zeroes_hidden_rows else weights).to(values.dtype) @ values
    dtype = torch.promote_types(query.dtype, values.dtype)
    mask: Tensor | None = None
    q, k, v = (_with_four_axes(each.to(dtype)) for each in (query, keys.mT, values))
    if masks:
        first = fills[0].apply(masks[0], q.new_zeros(())) if fills[0] else masks[0]
        mask = _with_four_axes(_masked(first, fills[1:], masks[1:]))
        if any(fills) or dtype == torch.float16:
            # A row that is all hidden, as a padded token's may be, has lost its scores: they were
            # replaced, or rounded away. The kernel would still see them under the mask.
            q = q.masked_fill(mask.amax(-1, keepdim=True) < _HIDING, 0)
        if mask.dtype != dtype:
            # A large number must not become infinite, nor an infinite one finite.
            mask = torch.where(mask.isinf(), mask, mask.clamp(min=torch.finfo(dtype).min)).to(dtype)
    attended = functional.scaled_dot_product_attention(q, k, v, mask, scale=scale)
    return (attended if query.ndim == 4 else attended[0]).to(values.dtype)


def _masked(scores: Tensor, fills: Sequence[_Fill | None], masks: Sequence[Tensor]) -> Tensor:
    for fill, mask in zip(fills, masks, strict=True):
        scores = fill.apply(mask, scores) if fill else scores + mask
    return scores


def _fits_the_kernel(
    query: Tensor, keys: Tensor, values: Tensor, masks: Sequence[Tensor], axis: int
) -> bool:
    if query.ndim not in (3, 4) or axis not in (-1, query.ndim - 1):
        return False
    scores = (*query.shape[:-1], keys.shape[-1])
    has_same_heads = query.shape[:-2] == keys.shape[:-2] == values.shape[:-2]
    return has_same_heads and np.broadcast_shapes(scores, *(x.shape for x in masks)) == scores


def _with_four_axes(x: Tensor) -> Tensor:
    """Which is all that the fused kernels take."""
    return x[(None,) * (4 - x.ndim)] if x.ndim < 4 else x
