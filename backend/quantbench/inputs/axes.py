"""Which axis of a tensor counts samples, tokens, classes or rows, by its declared shape."""

import re

from quantbench.errors import BadSpec, suggest
from quantbench.schema.assets import LABELS, Axis, DataSummary, ModelSummary, TensorInfo

Shape = tuple[Axis, ...]

_BATCH = re.compile("^(.*_)?(batch(_?size|_dim)?|b|bs|n)$", re.IGNORECASE)
_MASK = re.compile("(^|_)mask(:0)?$", re.IGNORECASE)
_LENGTHS = re.compile("(^|_)(length|len)s?$", re.IGNORECASE)
_WIDEST_ROW = 7  # a box with its batch, class and score
_MOST_COLOURS = 4


def named_batch_axis(shape: Shape | None) -> int | None:
    named = (index for index, axis in enumerate(shape or ()) if _BATCH.match(str(axis)))
    # The one with the plainest name, since a lone letter may count anything.
    return max(named, key=lambda index: len(str((shape or ())[index])) > 2, default=None)


def batch_axis_of(output: TensorInfo, model: ModelSummary) -> int:
    axis = named_batch_axis(output.shape) or 0
    is_shared = any((output.shape or ())[axis] in (x.shape or ()) for x in model.inputs if axis)
    return axis if is_shared else 0


def batch_first(output: TensorInfo, model: ModelSummary) -> Shape | None:
    if not (shape := output.shape):
        return shape
    axis = batch_axis_of(output, model)
    return shape[axis], *shape[:axis], *shape[axis + 1 :]


def has_batch(output: TensorInfo, model: ModelSummary) -> bool:
    """Whether its first axis is surely the inputs' first."""
    first = output.shape[0] if output.shape else None
    return first is not None and any(x.shape and x.shape[0] == first for x in model.inputs)


def fit(shape: Shape | None, other: Shape | None) -> bool:
    """Whether they can be equal after their first axes, leaving aside axes of 1."""
    if shape is None or other is None:
        return False
    ours, theirs = ([axis for axis in each[1:] if axis != 1] for each in (shape, other))
    return len(ours) == len(theirs) and all(
        a == b
        for a, b in zip(ours, theirs, strict=True)
        if isinstance(a, int) and isinstance(b, int)
    )


def class_axis(shape: Shape | None, labels: TensorInfo | None, data: DataSummary) -> int | None:
    """Of the axes that the labels allow, one that is of a fixed size and no side of an input."""
    candidates = [axis for axis in range(1, len(shape or ())) if (shape or ())[axis] != 1]
    if shape is None or not candidates:
        return None
    inputs = [array.shape or () for array in data.arrays if array.name != LABELS]
    channels_last = any(
        len(each) == len(shape) and isinstance(each[-1], int) and each[-1] <= _MOST_COLOURS
        for each in inputs
    )
    usual = len(shape) - 1 if len(shape) <= 3 or channels_last else 1
    sides = {
        size
        for each in inputs
        for size in (each[1:-1] if channels_last or len(each) == 3 else each[2:] or each[1:])
    }

    def merits(axis: int) -> tuple[bool, ...]:
        rest = (*shape[:axis], *shape[axis + 1 :])
        return (
            labels is not None and fit(rest, labels.shape),
            isinstance(shape[axis], int),
            shape[axis] not in sides,
            axis == usual,
            axis in (1, len(shape) - 1),
        )

    return max(candidates, key=merits)


def row_axis(output: TensorInfo, model: ModelSummary) -> int | None:
    """1 where a batch comes before the rows."""
    if model.ends_in == "NonZero":
        return -1
    if not (shape := output.shape):
        return None
    if len(shape) == 1 or has_batch(output, model):
        return min(len(shape) - 1, 1)
    counts_rows = shape[0] is not None and any(each.shape == shape[:1] for each in model.outputs)
    number_varies = any(name in model.operators for name in ("NonMaxSuppression", "NonZero"))
    is_one_row = len(shape) == 2 and isinstance(shape[1], int) and shape[1] <= _WIDEST_ROW
    return 0 if counts_rows or shape[1] == 1 or (number_varies and is_one_row) else 1


def mask_input(model: ModelSummary, stated: str | None) -> TensorInfo | None:
    """The input that tells tokens from padding: a 1 for each token, or each sample's length."""
    by_name = {each.name: each for each in model.inputs}
    if stated is None:
        likely = (
            each
            for pattern, rank in ((_MASK, 2), (_LENGTHS, 1))
            for each in model.inputs
            if pattern.search(each.name) and len(each.shape or "??") == rank
        )
        return next(likely, None)
    if stated not in by_name and stated.lower() != "none":
        raise BadSpec(
            f"The spec's task.mask is '{stated}', which is no input.", suggest(stated, by_name)
        )
    return by_name.get(stated)


def follows(name: str, shape: Shape | None, mask: TensorInfo) -> bool:
    """Whether an output's second axis may count the mask's tokens. Their sizes must then agree."""
    if shape is None or len(shape) < 2:
        return shape is None
    tokens = (mask.shape or (None, None))[1:] or (None,)
    if isinstance(shape[1], int):  # or it is as wide by chance
        is_by_token = len(shape) > 2 or bool(re.search("start|end|token|tag", name, re.IGNORECASE))
        return is_by_token and (tokens == (shape[1],) or len(mask.shape or ()) == 1)
    return True
