"""A segmentation model's output as a class for each pixel."""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from quantbench.portable.types import Array


def seen_part(window: Array) -> tuple[Array, Array]:
    """Where the part that the model saw lies in the image, and in the input. Both in shares."""
    start, stop = window.reshape(2, 2)
    seen = window.clip(0, 1)
    return seen, ((seen.reshape(2, 2) - start) / (stop - start)).ravel().clip(0, 1)


def mask_in(
    output: Array,
    class_axis: int | None,
    threshold: float,
    size: tuple[int, int] | None,
    box: Sequence[float],
) -> Array:
    """Of the `box` within the output, at that height and width. With no size, the output's own."""

    def resized(values: Array, how: int = Image.Resampling.BILINEAR) -> Array:
        image, (height, width) = Image.fromarray(values), size or values.shape
        left, top, right, bottom = (np.array(box) * (image.size * 2)).tolist()
        return np.asarray(image.resize((width, height), how, (left, top, right, bottom)))

    maps = np.moveaxis(output, class_axis, 1)[0] if class_axis else one_map(output)[None]
    if output.dtype.kind != "f":
        classes = resized(maps[0].astype(np.int32), Image.Resampling.NEAREST)
    elif not class_axis:
        classes = resized(maps[0].astype(np.float32)) > threshold
    else:
        classes = _best_class(maps.astype(np.float32), resized)
    return classes.astype(np.int32)


def one_map(values: Array) -> Array:
    return values.reshape(
        values.shape[-3:-1] if values.shape[-1] == 1 and values.ndim > 2 else values.shape[-2:]
    )


def _best_class(scores: Array, resized: Callable[[Array], Array]) -> Array:
    """Scores are enlarged, and not classes, one at a time so that memory stays small."""
    padded = np.pad(scores, ((0, 0), (0, 1), (0, 1)), "edge")
    corners = padded[:, :-1, :-1], padded[:, :-1, 1:], padded[:, 1:, :-1], padded[:, 1:, 1:]
    # Between four pixels, a class can win only if its best there beats every other's worst.
    may_win = (np.maximum.reduce(corners) >= np.minimum.reduce(corners).max(0)).any((1, 2))
    best, classes = np.array(-np.inf), np.array(0)
    for number in np.flatnonzero(may_win):
        own = resized(scores[number])
        best, classes = np.maximum(best, own), np.where(own > best, number, classes)
    return classes
