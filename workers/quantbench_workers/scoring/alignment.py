"""Take out of a call's outputs what no user would count: padding, and rows that fill a batch."""

import re
from typing import NamedTuple

import numpy as np

from quantbench.inputs.task import OutputSpec
from quantbench_workers.arrays import Array, Tensors
from quantbench_workers.data.samples import Batch


class Pair(NamedTuple):
    """One output of one call, with the batch first."""

    wanted: Array  # fp32's
    got: Array
    tokens: Array | None = None  # over the first two axes: True for those that count


def real_tokens(feeds: Tensors, mask: str | None, special_ids: tuple[int, ...]) -> Array | None:
    if mask is None or (given := feeds[mask]).ndim not in (1, 2):
        return None
    if given.ndim == 1:
        padded = next((each for each in feeds.values() if each.ndim > 1), None)
        return None if padded is None else np.arange(padded.shape[1]) < given[:, None]
    # torch's key_padding_mask marks the padding, and an additive mask takes it far below zero.
    tokens: Array = given == 0 if re.search("pad", mask, re.I) or given.min() < 0 else given != 0
    if special_ids and (ids := feeds.get("input_ids")) is not None and ids.shape == tokens.shape:
        return tokens & ~np.isin(ids, special_ids)
    return tokens


def aligned(
    spec: OutputSpec, batch: Batch, wanted: Array, got: Array, tokens: Array | None
) -> Pair | None:
    """None if their shapes cannot be compared."""
    if wanted.ndim != got.ndim:
        return None
    wanted, got = np.atleast_1d(wanted, got)
    if spec.batch_axis < wanted.ndim:
        wanted, got = (np.moveaxis(each, spec.batch_axis, 0) for each in (wanted, got))
    if batch.filled_to and len(wanted) == len(got) == batch.filled_to:
        wanted, got = wanted[: batch.size], got[: batch.size]
    if tokens is not None:
        tokens = tokens[: len(wanted)]
    is_masked = spec.follows_mask and tokens is not None and tokens.shape == wanted.shape[:2]
    return Pair(wanted, _fitted(got, wanted.shape), tokens if is_masked else None)


def _fitted(array: Array, shape: tuple[int, ...]) -> Array:
    """Of an output whose length varies, what is missing counts as zeros."""
    if array.shape == shape:
        return array
    fitted = np.zeros(shape, array.dtype)
    common = tuple(slice(min(sizes)) for sizes in zip(shape, array.shape, strict=True))
    fitted[common] = array[common]
    return fitted
