"""An image, and the boxes of the objects in it."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from quantbench.inputs.decoding.detection import Detection
from quantbench.portable.inputs.images import Framed
from quantbench.portable.outputs.boxes import Boxes, boxes_in, in_whole_image, overlaps, settled
from quantbench.schema.samples import Sample
from quantbench_workers.arrays import Array, Tensors
from quantbench_workers.data.examples.base import Example, Part
from quantbench_workers.data.formats import drawing
from quantbench_workers.data.formats.pictures import decoded

_SAME_OBJECT, _SAME_PLACE = 0.5, 0.75  # IoU: COCO's loose and strict thresholds
_STILL_FOUND = 0.75  # of its score, so that one just above the threshold may fall just below
_MOST_SHOWN = 40


@dataclass(eq=False)
class Photo(Example[Boxes]):
    noun = "box"

    plan: Detection
    name: str
    content: bytes
    frame: Framed
    labels: Boxes | None

    def predict(self, calls: Sequence[Tensors]) -> Boxes:
        return self._boxes(calls[0], like=calls[0])

    def cases(
        self, wanted: Sequence[Tensors], got: Sequence[Tensors]
    ) -> Iterator[tuple[Example[Boxes], Boxes, Boxes]]:
        yield self, self.predict(wanted), self._boxes(got[0], like=wanted[0])

    def _boxes(self, outputs: Tensors, like: Tensors) -> Boxes:
        layout = settled(self.plan.layout, like, self.plan.named_classes)
        found = boxes_in(outputs, layout, self.frame.image.size)
        return in_whole_image(found, self.frame.window)

    def as_labels(self, prediction: Boxes) -> Boxes:
        return prediction.only(prediction.scores >= self.plan.threshold)

    def constant(self, first: Boxes) -> Boxes:
        return first

    def changes(self, before: Boxes, after: Boxes) -> tuple[int, int]:
        """Confident boxes that were lost or added. One with another class or place counts once."""
        _, kept = self._found_again(before, after, _SAME_PLACE)
        _, known = self._found_again(after, before, _SAME_PLACE)
        changed = int(max((~kept).sum(), (~known).sum()))
        return changed, int(kept.sum()) + changed

    def _found_again(self, first: Boxes, other: Boxes, overlap: float) -> tuple[Boxes, Array]:
        """The first's confident boxes, and for each whether the other has it."""
        own = self.as_labels(first)
        least = np.minimum(_STILL_FOUND * own.scores, self.plan.threshold)
        is_same = overlaps(own.corners, other.corners) >= overlap
        is_same &= other.scores >= least[:, None]
        return own, (is_same & (own.classes[:, None] == other.classes)).any(1)

    def parts(self, before: Boxes, after: Boxes) -> Iterator[Part]:
        """Each one's confident boxes, and whether the other has them. mAP sees only their order."""
        kept, total = Counter[int](), Counter[int]()
        for first, other in ((before, after), (after, before)):
            own, is_found = self._found_again(first, other, _SAME_OBJECT)
            total.update(own.classes.tolist())
            kept.update(own.classes[is_found].tolist())
        yield Part("its confident boxes", kept.total(), total.total())
        yield from (Part(f"class {self._name(x)}", kept[x], total[x]) for x in total)

    def shown(self, prediction: Boxes | None, beside: object = None) -> Sample:
        picture = decoded(self.content, self.name, drawing.SIDE)
        if prediction is None:
            return Sample(name=self.name, picture=drawing.with_boxes(picture, []))
        found = self.as_labels(prediction)
        found = found.only(np.argsort(-found.scores, kind="stable")[:_MOST_SHOWN])
        names = [self._name(each) for each in found.classes]
        drawn = drawing.with_boxes(picture, zip(found.corners, found.classes, names, strict=True))
        label = ", ".join(f"{name} ×{count}" for name, count in sorted(Counter(names).items()))
        return Sample(name=self.name, picture=drawn, label=label or "nothing")

    def _name(self, number: int) -> str:
        names = self.plan.classes
        return f"{names[number]:.40}" if 0 <= number < len(names) else str(number)


def labelled_boxes(plan: Detection, stored: bytes | None) -> Boxes | None:
    if not (stored and plan.has_labels):
        return None
    known = [[plan.class_of[x[0]], *x[1:]] for x in json.loads(stored) if x[0] in plan.class_of]
    rows = np.array(known, float).reshape(-1, 6)
    return Boxes(rows[:, 1:5], rows[:, 0].astype(int), np.ones(len(rows)), rows[:, 5] > 0)
