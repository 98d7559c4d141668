"""Have a transformers decoder trace as onnxruntime's attention and rotary operators.

Their `forward` only gives the right shapes. The export's check against torch proves the rest.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
import transformers
from torch import Tensor

from quantbench_workers.graph.editing import CONTRIB

ATTENTION = "quantbench_traced"
_ROTARY = "apply_rotary_pos_emb"


class _Contrib(torch.autograd.Function):
    """One node, whose outputs are shaped like the inputs at `like`."""

    @staticmethod
    def forward(_: Any, name: str, attributes: Any, like: Sequence[int], *inputs: Tensor) -> Any:
        return tuple(inputs[slot].clone() for slot in like)

    @staticmethod
    def symbolic(graph: Any, name: str, attributes: Any, like: Sequence[int], *inputs: Any) -> Any:
        made = graph.op(f"{CONTRIB}::{name}", *inputs, **attributes, outputs=len(like))
        for value, slot in zip(made if len(like) > 1 else [made], like, strict=True):
            value.setType(inputs[slot].type().with_sizes([None] * inputs[slot].type().dim()))
        return made


_contrib: Any = _Contrib.apply


class CachedAttention:
    """Stands in for every layer's attention. The layers take the cache's tensors in turn."""

    def __init__(self, mask: Tensor, past: Sequence[Tensor]) -> None:
        self._past = past
        self._lengths = (mask.sum(1) - 1).int(), torch._shape_as_tensor(mask)[1].int()
        self.present: list[Tensor] = []

    def __call__(
        self, _: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, **settings: Any
    ) -> tuple[Tensor, None]:
        heads, size = int(query.shape[1]), int(query.shape[3])
        attributes = {
            "num_heads_i": heads,
            "kv_num_heads_i": int(key.shape[1]),
            "scale_f": float(settings.get("scaling") or size**-0.5),
            "softcap_f": float(settings.get("softcap") or 0),
            "local_window_size_i": settings.get("sliding_window") or -1,
        }
        past = self._past[len(self.present) :][:2]
        inputs = (*map(_merged, (query, key, value)), *past, *self._lengths)
        output, *present = _contrib("GroupQueryAttention", attributes, (0, 3, 4), *inputs)
        self.present += present
        return output.reshape(*output.shape[:2], heads, size), None


@contextmanager
def attending_by(model: Any, attention: Any) -> Iterator[None]:
    transformers.AttentionInterface.register(ATTENTION, attention)
    before, model.config._attn_implementation = model.config._attn_implementation, ATTENTION
    try:
        yield
    finally:
        model.config._attn_implementation = before


@contextmanager
def fused_rotary(model: Any) -> Iterator[None]:
    """A family that rotates in a way of its own is traced as it is written."""
    family = sys.modules[type(model).__module__]
    if not _rotates_halves(original := getattr(family, _ROTARY, None)):
        yield
        return
    tables: dict[Tensor, tuple[Tensor, ...]] = {}

    def rotate(query: Tensor, key: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, ...]:
        # The model's own angles, one row for each token, so that any scaling of them holds.
        width = int(cos.shape[-1])
        if cos not in tables:
            halves = [each[..., : width // 2].reshape(-1, width // 2) for each in (cos, sin)]
            tables[cos] = torch.arange(halves[0].shape[0]).reshape(cos.shape[:2]), *halves
        return tuple(_rotated(each, width, tables[cos]) for each in (query, key))

    setattr(family, _ROTARY, rotate)
    try:
        yield
    finally:
        setattr(family, _ROTARY, original)


def _rotated(states: Tensor, width: int, tables: Sequence[Tensor]) -> Tensor:
    heads, size = int(states.shape[1]), int(states.shape[3])
    attributes = {"num_heads_i": heads, "rotary_embedding_dim_i": width, "interleaved_i": 0}
    rotated: Tensor = _contrib("RotaryEmbedding", attributes, (0,), _merged(states), *tables)[0]
    return rotated.reshape(*rotated.shape[:2], heads, size).transpose(1, 2)


def _merged(states: Tensor) -> Tensor:
    """From [batch, heads, tokens, size] to [batch, tokens, heads × size]."""
    return states.transpose(1, 2).reshape(states.shape[0], states.shape[2], -1)


def _rotates_halves(rotate: Any) -> bool:
    x = torch.arange(48.0).reshape(1, 2, 3, 8)
    angles = torch.arange(12.0).reshape(1, 3, 4).repeat(1, 1, 2)
    wanted = x * angles.cos() + torch.cat([-x[..., 4:], x[..., :4]], -1) * angles.sin()
    with suppress(Exception):  # it may take other arguments, or not be there
        return torch.allclose(rotate(x, x, angles.cos(), angles.sin())[0], wanted)
    return False
