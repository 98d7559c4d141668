"""A detector's outputs as boxes with their scores and classes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from quantbench.portable.plans import BoxLayout
from quantbench.portable.types import Array, Tensors

# As YOLO's own validation has them.
_LEAST_SCORE, _SAME_OBJECT, _MOST_KEPT = 0.001, 0.7, 300
_MOST_CANDIDATES = 3000
_MOST_QUERIES_KEPT = 100  # as transformers has it
_LARGEST_SHARE = 2  # of the input. A larger coordinate is in pixels


class Boxes(NamedTuple):
    corners: Array  # for each: left, top, right and bottom, in shares of the image's sides
    classes: Array
    scores: Array  # 1 for a label
    crowds: Array  # whether a label covers many objects, of which any may be found

    def only(self, chosen: Array) -> "Boxes":
        return Boxes(*(each[chosen] for each in self))

    @classmethod
    def of(cls, corners: Array, classes: Array, scores: Array) -> "Boxes":
        return cls(corners, np.rint(classes).astype(int), scores, np.zeros(len(scores), bool))


def overlaps(corners: Array, others: Array, crowds: Array | bool = False) -> Array:
    """Intersection over union, for each pair. With a crowd, it is over the first box alone."""
    first, second = corners[:, None], others[None]
    sides = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(
        first[..., :2], second[..., :2]
    )
    shared = sides.clip(0).prod(-1)
    own, theirs = ((x[..., 2:] - x[..., :2]).clip(0).prod(-1) for x in (first, second))
    return np.array(shared / np.maximum(np.where(crowds, own, own + theirs - shared), 1e-30))


def settled(layout: BoxLayout, outputs: Tensors, named: int) -> BoxLayout:
    """With what only fp32's values can tell. `named` classes have a name."""
    rows, background = _rows(outputs, layout), None
    numbers = rows[:, 1:5] if layout.kind == "rows" and rows.shape[1] == 7 else rows[:, :4]
    units = "shares" if 0 < np.abs(numbers).max(initial=0) <= _LARGEST_SHARE else "pixels"
    if layout.scores and outputs[layout.scores].size > len(rows):
        scores = np.nan_to_num(outputs[layout.scores]).reshape(len(rows), -1)
        usual, count = int(np.bincount(scores.argmax(1)).argmax()), scores.shape[1]
        if layout.kind != "queries":
            background = usual if np.allclose(scores.sum(1), 1, atol=0.05) else None
        elif count == named + 1 or (count != named and usual == count - 1):
            background = count - 1
    return replace(layout, units=layout.units or units, background=background)


def _rows(outputs: Tensors, layout: BoxLayout) -> Array:
    rows = np.nan_to_num(outputs[layout.boxes].astype(float))
    return np.array(rows[0].T if layout.transposed else rows.reshape(-1, rows.shape[-1]))


def boxes_in(outputs: Tensors, layout: BoxLayout, size: tuple[int, int]) -> Boxes:
    """In shares of the input, which is of `size` pixels."""
    values = {name: np.nan_to_num(outputs[name].astype(float)) for name in layout.outputs}
    rows = _rows(outputs, layout)
    if layout.kind == "rows":
        if rows.shape[1] == 7:  # YOLOv7's: its image, the box, the class and the score
            rows = rows[:, [1, 2, 3, 4, 6, 5]]
        found = Boxes.of(_corners(rows[:, :4], layout, size), rows[:, 5], rows[:, 4])
        return found.only(found.scores > 0)
    corners = _corners(rows[:, :4], layout, size)
    if layout.scores is None:
        scores = rows[:, 5:] * rows[:, 4:5] if layout.kind == "yolov5" else rows[:, 4:]
        return _suppressed(_candidates(corners, scores, _MOST_CANDIDATES))
    if (scores := values[layout.scores]).size == len(rows) and layout.kind == "separate":
        classes = values[layout.classes].ravel() if layout.classes else np.zeros(len(rows))
        count = values[layout.count].flat[0] if layout.count else len(rows)
        found = Boxes.of(corners, classes, scores.ravel())
        return found.only((np.arange(len(rows)) < count) & (found.scores > 0))
    scores = scores.reshape(len(rows), -1)
    if layout.kind == "queries":
        return _of_queries(corners, scores, has_softmax=layout.background is not None)
    if layout.background is not None:
        scores[:, layout.background] = 0
    return _suppressed(_candidates(corners, scores, _MOST_CANDIDATES))


def in_whole_image(found: Boxes, window: Array) -> Boxes:
    """`window` is where the input lies in the image. What lies outside the image is cut off."""
    start, stop = window.reshape(2, 2)
    corners = np.tile(start, 2) + found.corners * np.tile(stop - start, 2)
    found = found._replace(corners=corners.clip(0, 1))
    return found.only((found.corners[:, 2:] - found.corners[:, :2]).min(1) > 0)


def _corners(numbers: Array, layout: BoxLayout, size: tuple[int, int]) -> Array:
    first, second = numbers[:, :2], numbers[:, 2:]
    parts = {
        "xyxy": (first, second),
        "yxyx": (first[:, ::-1], second[:, ::-1]),
        "xywh": (first, first + second),
        "cxcywh": (first - second / 2, first + second / 2),
    }
    return np.array(np.hstack(parts[layout.format]) / (1 if layout.units == "shares" else size * 2))


def _of_queries(corners: Array, logits: Array, *, has_softmax: bool) -> Boxes:
    """DETR's last class is 'no object', under a softmax. Its successors have a sigmoid for each."""
    if has_softmax:
        shares = np.exp(logits - logits.max(1, keepdims=True))
        shares = (shares / shares.sum(1, keepdims=True))[:, :-1]
        return Boxes.of(corners, shares.argmax(1), shares.max(1))
    return _candidates(corners, (1 + np.tanh(logits / 2)) / 2, _MOST_QUERIES_KEPT)


def _candidates(corners: Array, scores: Array, most: int) -> Boxes:
    """Each box with each of its likely classes, the best first."""
    rows, classes = np.nonzero(scores > _LEAST_SCORE)
    best = np.argsort(-scores[rows, classes], kind="stable")[:most]
    return Boxes.of(corners[rows[best]], classes[best], scores[rows[best], classes[best]])


def _suppressed(boxes: Boxes) -> Boxes:
    """Non-maximum suppression, within each class."""
    kept, left = list[int](), np.arange(len(boxes.scores))
    while left.size and len(kept) < _MOST_KEPT:
        best, left = left[0], left[1:]
        kept.append(best)
        is_near = overlaps(boxes.corners[[best]], boxes.corners[left])[0] > _SAME_OBJECT
        left = left[~(is_near & (boxes.classes[left] == boxes.classes[best]))]
    return boxes.only(np.array(kept, int))
