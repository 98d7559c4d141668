"""Detection: a detector, and images with boxes."""

from collections.abc import Mapping
from dataclasses import dataclass

from quantbench.inputs.axes import has_batch
from quantbench.inputs.decoding.base import Brought, Decoding
from quantbench.inputs.decoding.box_layouts import box_layout, in_words
from quantbench.inputs.labels import numbers_by_name
from quantbench.inputs.pictures import PicturePlan, picture_plan
from quantbench.portable.plans import BoxLayout
from quantbench.schema.options.metrics import BoxOptions
from quantbench.text import listed

_USUAL_SIDE = 640
_CONFIDENT = 0.25  # as YOLO's own tools show boxes
_CONFIDENT_QUERY = 0.5  # and as transformers does
_FEWEST_ANCHORS = 1000


@dataclass(frozen=True, kw_only=True)
class Detection(Decoding):
    task = "detection"
    needs = "a detector in a layout that task.detection can name, and images"

    reading: PicturePlan
    layout: BoxLayout
    named_classes: int  # how many the model itself names
    class_of: Mapping[int, int]  # by the data's number. Any other class does not count
    threshold: float  # above which a box is shown, or stands in for a label


def recognise(brought: Brought) -> Detection | None:
    model, options, has_boxes = brought.model, brought.options, brought.has("boxes")
    boxes = brought.data.annotations if has_boxes else None
    names = dict(boxes.names if boxes else {})
    names |= enumerate(options.label_names or (), options.first_label or 0)
    counts = {int(number): count for number, count in boxes.counts.items()} if boxes else {}
    asked = options.detection or BoxOptions()
    layout = box_layout(model, asked, len(names) or None)
    if brought.data.kind != "pictures" or layout is None:
        return None
    is_stated = brought.is_stated or options.detection is not None
    if not (has_boxes or is_stated or model.head == "detection" or _is_plain(layout, brought)):
        return None
    class_of, how = _numbering(model.classes, names, counts, layout, options.first_label)
    notes = [in_words(layout), *[f"The labels' classes were matched {how}."] * has_boxes]
    if unknown := sorted(counts.keys() - class_of.keys()):
        notes.append(
            f"{sum(counts[each] for each in unknown):,} boxes are of a class that the model lacks "
            f"({listed([names.get(each, str(each)) for each in unknown])}), and do not count."
        )
    by_class = {class_of[number]: name for number, name in names.items() if number in class_of}
    last = min(max(by_class, default=-1), 10**5)
    preset = {"queries": "imagenet", "separate": "unit"}.get(layout.kind, "letterbox")
    usual = _CONFIDENT_QUERY if layout.kind == "queries" else _CONFIDENT
    return Detection(
        outputs=layout.outputs,
        why="the labels are boxes" if has_boxes else "of their names and shapes",
        has_labels=has_boxes,
        reading=picture_plan(model, brought.pictures, whole_at=_USUAL_SIDE, usual=preset),
        classes=model.classes or tuple(by_class.get(x, str(x)) for x in range(last + 1)),
        notes=tuple(notes),
        layout=layout,
        named_classes=len(model.classes),
        class_of=class_of,
        threshold=usual if options.threshold is None else options.threshold,
    )


def _is_plain(layout: BoxLayout, brought: Brought) -> bool:
    """Whether it is a detector beyond doubt. A vision transformer's tokens have a YOLO's shape."""
    boxes = next(each for each in brought.model.outputs if each.name == layout.boxes)
    shape = boxes.shape or ()
    if layout.kind in ("queries", "separate"):
        is_one_box = len(shape) == 2 and has_batch(boxes, brought.model)  # of a classifier
        return "box" in layout.boxes.lower() and not is_one_box
    is_long = any(isinstance(axis, int) and axis >= _FEWEST_ANCHORS for axis in shape)
    return layout.kind == "rows" or (is_long and layout.class_count == len(brought.model.classes))


def _numbering(
    classes: tuple[str, ...],
    names: Mapping[int, str],
    counts: Mapping[int, int],
    layout: BoxLayout,
    first: int | None,
) -> tuple[dict[int, int], str]:
    """Give each of the data's classes the model's number, and say how."""
    numbers, count = sorted({*names, *counts}), len(classes) or layout.class_count
    in_order = {number: place for place, number in enumerate(numbers)}
    as_written = {
        number: number - (first or 0)
        for number in numbers
        if 0 <= number - (first or 0) < (count or number + 1)
    }
    found = numbers_by_name(list(names.values()), classes)
    by_name = {number: found[name] for number, name in names.items() if name in found}
    if first is None and by_name and 2 * len(by_name) >= min(len(names), len(classes)):
        # Then the few that are spelt otherwise, as 'motorbike' for 'motorcycle', follow the rest.
        agreeing = (x for x in (as_written, in_order) if by_name.items() <= x.items())
        is_same_list = len(by_name) >= 0.8 * len(names)
        return next(agreeing, by_name) if is_same_list else by_name, "to the model's by name"
    remedy = "If that is wrong, list the model's classes as 'classes' in the spec"
    # COCO's ids have gaps, which YOLO closes, and torchvision and TensorFlow keep.
    spare = count - len(names) if count else None
    has_no_gaps = spare == 0 or (spare, layout.kind) in ((1, "queries"), (None, "rows"))
    if first is None and names and has_no_gaps:
        return in_order, f"to the model's in the order of their ids. {remedy}"
    return as_written, f"to the model's by their numbers. {remedy}, or set task.first_label"
