"""What a decoder's graph is fed, besides its tokens."""

from collections.abc import Iterable

import numpy as np

from quantbench.errors import Unsupported
from quantbench.portable.inputs.tokens import decoder_inputs
from quantbench.schema.assets import PAST, Decoder, TensorInfo
from quantbench_workers.arrays import Array, Tensors


def present_of(past: str) -> str:
    return past.replace(PAST, "present")


def step_inputs(inputs: Iterable[TensorInfo], ids: Array, past: int) -> Tensors:
    """All but the cache, which holds `past` tokens."""
    known = decoder_inputs(ids, past)
    return {x.name: np.asarray(known[x.name], x.dtype, "C") for x in inputs if x.name in known}


def empty_cache(
    inputs: Iterable[TensorInfo], decoder: Decoder, batch: int, capacity: int = 0
) -> Tensors:
    """With a capacity, it is a buffer for the runtime to write into."""
    cache = {}
    for each in (each for each in inputs if each.name.startswith(PAST)):
        _, heads, _, size = each.shape or ()
        heads = heads if isinstance(heads, int) else decoder.heads
        size = size if isinstance(size, int) else decoder.head_size
        if not (heads and size):
            raise Unsupported(
                f"The file does not say how large '{each.name}' is: {each.describe_shape()}.",
                "Bring its whole folder, with config.json or genai_config.json.",
            )
        cache[each.name] = np.zeros((batch, heads, capacity, size), each.dtype)
    return cache
