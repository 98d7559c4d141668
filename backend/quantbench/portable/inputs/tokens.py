"""A tokenizer's tokens as a model's inputs."""

from typing import Any

import numpy as np

from quantbench.portable.plans import TOKEN_INPUTS
from quantbench.portable.types import Array, Tensors


def limit(tokenizer: Any, max_length: int, pad_id: int | None) -> None:
    """Have it cut each text to that length and, given a `pad_id`, fill it up to it."""
    tokenizer.enable_truncation(max_length)
    if pad_id is not None:
        tokenizer.enable_padding(pad_id=pad_id, length=max_length)


def token_inputs(encoding: Any) -> Tensors:
    parts = encoding.ids, encoding.attention_mask, encoding.type_ids
    return {name: np.array(x, np.int64) for name, x in zip(TOKEN_INPUTS, parts, strict=True)}


def first_token(tokenizer: Any) -> int | None:
    """The one that the model wants every text to start with."""
    plain, marked = (tokenizer.encode("a", add_special_tokens=x).ids for x in (False, True))
    return None if marked[:1] == plain[:1] else int(marked[0])


def decoder_inputs(ids: Array, past: int) -> Tensors:
    """All that a language model may take beside its cache, which holds `past` tokens."""
    batch, total = len(ids), past + ids.shape[1]
    return {
        "input_ids": ids,
        "attention_mask": np.ones((batch, total), np.int64),
        "position_ids": np.arange(past, total)[None].repeat(batch, 0),
        "use_cache_branch": np.array([past > 0]),
        "num_logits_to_keep": np.array(ids.shape[1]),
    }
