"""Segmentation: a class for each pixel, and images with masks."""

from dataclasses import dataclass

from quantbench.inputs.decoding.base import Brought, Decoding
from quantbench.inputs.pictures import PicturePlan, picture_plan
from quantbench.inputs.task import infer_task
from quantbench.schema.assets import Annotations, TensorInfo
from quantbench.text import listed

_USUAL_SIDE = 512
_USUAL_VOID = 255
_MOST_CLASSES = 2**16


@dataclass(frozen=True, kw_only=True)
class Segmentation(Decoding):
    task = "segmentation"
    needs = "a model with scores or a class for each pixel, and images or arrays"

    reading: PicturePlan | None
    class_axis: int | None  # None if the output holds classes, or a single score
    threshold: float  # of a single score
    class_count: int
    first_label: int
    void_label: int | None
    is_black_and_white: bool  # then 255 is the one class, and not void


def recognise(brought: Brought) -> Segmentation | None:
    model, data, options = brought.model, brought.data, brought.options
    outputs = (each for each in model.outputs if options.output in (None, each.name))
    output = next(filter(_is_a_map, outputs), None)
    if output is None or data.kind not in ("pictures", "arrays", "files"):
        return None
    is_pictures, has_masks = data.kind == "pictures", brought.has("masks")
    is_meant = brought.is_stated or (is_pictures and (has_masks or model.head == "segmentation"))
    if not is_meant:  # arrays with labels are scored pixel by pixel
        return None
    reading = None
    if is_pictures:
        reading = picture_plan(model, brought.pictures, whole_at=_USUAL_SIDE)
        arrays = (x.model_copy(update={"shape": (1, *(x.shape or ()))}) for x in reading.arrays)
        data = data.model_copy(update={"arrays": tuple(arrays)})
    led, shape = model.leading_with(output.name), output.shape or ()
    has_scores = "float" in output.dtype and len(shape) == 4 and 1 not in (shape[1], shape[-1])
    as_classes = options.model_copy(update={"outputs": {output.name: "classes"}})
    axis = infer_task(led, data, None, as_classes).outputs[0].axis if has_scores else None
    count = shape[axis] if axis else 2 if "float" in output.dtype else None
    count = count if isinstance(count, int) else len(model.classes) or _MOST_CLASSES
    first = model.first_label if options.first_label is None else options.first_label
    void = options.void_label
    is_black_and_white = has_masks and void is None and _are_white(data.annotations, count)
    if void is None and not (is_black_and_white or _USUAL_VOID < count < _MOST_CLASSES):
        void = _USUAL_VOID
    usual = 0.5 if led.ends_in.endswith("Sigmoid") else 0
    return Segmentation(
        outputs=(output.name,),
        why="the labels are masks" if has_masks else "the model's settings say so",
        has_labels=has_masks or (not is_pictures and data.label_range is not None),
        reading=reading,
        classes=model.classes,
        notes=("The masks' white is class 1.",)
        if is_black_and_white
        else _on_the_masks(data.annotations, range(first, first + count), void) * has_masks,
        class_axis=axis,
        threshold=usual if options.threshold is None else options.threshold,
        class_count=count,
        first_label=first,
        void_label=void,
        is_black_and_white=is_black_and_white,
    )


def _is_a_map(output: TensorInfo) -> bool:
    return len(output.shape or ()) in (3, 4)


def _are_white(masks: Annotations | None, classes: int) -> bool:
    """Where they are not black. For two classes, their edges may be grey."""
    counts = dict(masks.counts if masks else {})
    white, _ = counts.pop(str(_USUAL_VOID), 0), counts.pop("0", 0)
    return not counts or (classes == 2 and white > max(counts.values()) and len(counts) > 2)


def _on_the_masks(masks: Annotations | None, known: range, void: int | None) -> tuple[str, ...]:
    counts = masks.counts if masks else {}
    unknown = [value for value in counts if int(value) >= known.stop and int(value) != void]
    notes = [f"The masks' {known.start} is the model's first class."] * bool(known.start)
    if unknown:
        notes.append(
            f"{sum(counts[value] for value in unknown):,} pixels of the masks have a value that "
            f"is none of the model's {len(known)} classes ({listed(unknown)}), and do not count. "
            "If the masks count from 1, set task.first_label."
        )
    return tuple(notes)
