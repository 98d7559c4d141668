"""A language model's likeliest token, again and again."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from quantbench.portable.inputs.tokens import decoder_inputs
from quantbench.portable.types import Settings, Tensors


def greedy(
    call: Callable[[Tensors], Tensors], settings: Settings, prompt: Sequence[int]
) -> Iterator[int]:
    """Until the model ends its text, or its context is full."""
    ids, past, context = np.array([prompt]), 0, settings["context"] or np.inf
    if not 0 < len(prompt) < context:
        raise ValueError(f"The prompt has {len(prompt)} tokens. Give from 1 to {context - 1}.")
    cache = {x: np.zeros(each["shape"], each["dtype"]) for x, each in settings["cache"].items()}
    while past + ids.shape[1] < context:
        known = decoder_inputs(ids, past)
        outputs = call({x: known[x].astype(own) for x, own in settings["inputs"].items()} | cache)
        cache = {name: outputs[name.replace("past_key_values", "present")] for name in cache}
        past, ids = past + ids.shape[1], outputs["logits"][:, -1:].argmax(axis=2)
        if (token := int(ids[0, 0])) in settings["end_tokens"]:
            return
        yield token
