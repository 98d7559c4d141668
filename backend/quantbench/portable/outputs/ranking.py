"""What passages are ranked by."""

import numpy as np

from quantbench.portable.types import Array


def relevance(output: Array) -> Array:
    """A cross-encoder gives one score, or those of 'no' and 'yes'."""
    values = output[0].astype(np.float32).ravel()
    return np.array(values[-1] - (values[0] if values.size == 2 else 0))


def embedding(output: Array, mask: Array | None, pooling: str) -> Array:
    """Of length 1, so that the product of two is their cosine similarity."""
    values = output[0].astype(np.float32)
    if values.ndim == 2:
        tokens = values if mask is None else values[mask.ravel() > 0]
        pooled = {"cls": tokens[0], "last": tokens[-1], "max": tokens.max(0)}
        values = pooled.get(pooling, tokens.mean(0))
    return np.array(values / max(np.linalg.norm(values), 1e-30))
