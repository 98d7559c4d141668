"""The span of a passage that answers a question."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from quantbench.portable.plans import LONGEST_ANSWER
from quantbench.portable.types import Tensors

_LONGEST_QUESTION, _OVERLAP = 64, 128  # tokens


def windows_of(tokenizer: Any, question: str, passage: str, most: int) -> list[Any]:
    """Encodings of `most` tokens, each with the question and an overlapping part of the passage."""
    tokenizer.enable_truncation(most, stride=min(_OVERLAP, most // 4), strategy="only_second")
    alone = tokenizer.encode("", question)  # as the second, so that it may be cut
    offsets = [x for x, part in zip(alone.offsets, alone.sequence_ids, strict=True) if part == 1]
    if len(offsets) > (longest := min(_LONGEST_QUESTION, most // 3)):
        question = question[: offsets[longest][0]]
    encoding = tokenizer.encode(question, passage)
    return [encoding, *encoding.overflowing]


def best_span(
    windows: Sequence[Any], calls: Sequence[Tensors], names: Sequence[str], *, may_abstain: bool
) -> tuple[int, int]:
    """In characters, and empty for no answer. `names` are those of the start and end scores."""
    best, span, abstaining = -np.inf, (0, 0), np.inf
    for window, outputs in zip(windows, calls, strict=True):
        starts, ends = (outputs[name].astype(float).ravel() for name in names)
        abstaining = min(abstaining, starts[0] + ends[0])
        places = np.flatnonzero([each == 1 for each in window.sequence_ids])
        lengths = places - places[:, None]
        is_span = (lengths >= 0) & (lengths < LONGEST_ANSWER)
        scores = np.where(is_span, starts[places, None] + ends[places], -np.inf)
        if scores.size and scores.max() > best:
            first, last = places[list(np.unravel_index(scores.argmax(), scores.shape))]
            best, span = scores.max(), (window.offsets[first][0], window.offsets[last][1])
    return (0, 0) if may_abstain and abstaining > best else span
