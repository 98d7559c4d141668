"""An image, and the class of each of its pixels."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from quantbench.inputs.decoding.segmentation import Segmentation
from quantbench.portable.inputs.images import Framed
from quantbench.portable.outputs.masks import mask_in, one_map, seen_part
from quantbench.schema.samples import Sample
from quantbench_workers.arrays import Array, Tensors
from quantbench_workers.data.examples.base import Example, Part
from quantbench_workers.data.formats import drawing

VOID = -1
_CLASSES_NAMED = 4


@dataclass(eq=False)
class Scene(Example[Array]):
    """Only the part of the image that the model saw counts, at the resolution of its mask."""

    noun = "pixel"

    plan: Segmentation
    name: str
    labels: Array | None
    size: tuple[int, int] | None = None  # height and width. None: the output's own
    box: tuple[float, ...] = (0, 0, 1, 1)  # where that part lies in the model's input, in shares
    picture: Image.Image | None = None  # the model's input

    def predict(self, calls: Sequence[Tensors]) -> Array:
        output, axis = calls[0][self.plan.outputs[0]], self.plan.class_axis
        classes = mask_in(output, axis, self.plan.threshold, self.size, self.box)
        return classes if self.labels is None else np.where(self.labels == VOID, VOID, classes)

    def constant(self, first: Array) -> Array:
        return np.array(np.bincount(first[first >= 0], minlength=1).argmax())

    def changes(self, before: Array, after: Array) -> tuple[int, int]:
        counts = before >= 0
        return int((counts & (before != after)).sum()), int(counts.sum())

    def parts(self, before: Array, after: Array) -> Iterator[Part]:
        totals = np.bincount(before[before >= 0])
        kept = np.bincount(before[(before == after) & (before >= 0)], minlength=len(totals))
        for number in np.flatnonzero(totals).tolist():
            yield Part(self._name(number), kept[number], totals[number])

    def shown(self, prediction: Array | None, beside: object = None) -> Sample:
        picture = self.picture
        if picture is not None:
            left, top, right, bottom = np.rint(np.array(self.box) * (picture.size * 2)).tolist()
            picture = picture.crop((left, top, right, bottom))
        if prediction is None:
            return Sample(name=self.name, picture=picture and drawing.with_boxes(picture, []))
        counts = np.bincount(prediction[prediction >= 0])
        largest = [x for x in np.argsort(-counts)[:_CLASSES_NAMED] if counts[x]]
        label = ", ".join(f"{self._name(x)}: {counts[x] / counts.sum():.0%}" for x in largest)
        return Sample(name=self.name, picture=drawing.with_mask(picture, prediction), label=label)

    def _name(self, number: int) -> str:
        names = self.plan.classes
        return f"{names[number]:.40}" if number < len(names) else f"class {number}"


def scene_of_picture(plan: Segmentation, name: str, frame: Framed, mask: bytes | None) -> Scene:
    seen, box = seen_part(frame.window)
    size, labels = np.maximum((box[2:] - box[:2]) * frame.image.size, 1)[::-1], None
    if mask and plan.has_labels:
        stored = Image.open(io.BytesIO(mask))
        left, top, right, bottom = np.rint(seen * (stored.size * 2)).astype(int)
        labels = _numbered(
            plan, np.asarray(stored)[top : max(bottom, top + 1), left : max(right, left + 1)]
        )
        size = np.array(labels.shape)
    return Scene(plan, name, labels, (round(size[0]), round(size[1])), tuple(box), frame.image)


def scene_of_arrays(plan: Segmentation, name: str, labels: Array | None) -> Scene:
    if labels is None:
        return Scene(plan, name, None)
    numbered = _numbered(plan, one_map(labels))
    return Scene(plan, name, numbered, (numbered.shape[0], numbered.shape[1]))


def _numbered(plan: Segmentation, mask: Array) -> Array:
    if plan.is_black_and_white:
        return np.array(mask > 127, np.int32)
    classes = mask.astype(np.int32) - plan.first_label
    counts = (classes >= 0) & (classes < plan.class_count) & (mask != plan.void_label)
    return np.where(counts, classes, VOID)
