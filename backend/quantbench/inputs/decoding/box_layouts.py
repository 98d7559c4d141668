"""How a detector's outputs hold its boxes, by their names and shapes."""

import re
from dataclasses import replace

from quantbench.errors import BadSpec, suggest
from quantbench.portable.plans import BoxLayout
from quantbench.schema.assets import ModelSummary, TensorInfo
from quantbench.schema.options.metrics import BoxFormat, BoxOptions

_IN_WORDS = {
    "queries": "scores and a box for each query",
    "yolov5": "YOLOv5's rows, with objectness",
    "yolov8": "YOLOv8's rows",
    "rows": "rows of a box, a score and a class",
    "separate": "boxes, scores and classes apart",
}


def in_words(layout: BoxLayout) -> str:
    return (
        f"Detections are read as {_IN_WORDS[layout.kind]}, with boxes as {layout.format}. "
        "The spec's task.detection can say otherwise."
    )


def box_layout(model: ModelSummary, asked: BoxOptions, labelled: int | None) -> BoxLayout | None:
    """`labelled` is how many classes the data names, which may be fewer than the model has."""
    names = [each.name for each in model.outputs]
    for name in filter(None, [asked.boxes, asked.scores, asked.classes]):
        if name not in names:
            raise BadSpec(
                f"task.detection names '{name}', which is no output.", suggest(name, names)
            )
    found = None
    if asked.layout in (None, "queries", "separate"):
        found = _in_several_outputs(model, asked)
    if found is None and asked.layout not in ("queries", "separate"):
        found = _in_one_output(model, asked, labelled)
    return found and replace(found, format=asked.format or found.format, units=asked.units)


def _in_several_outputs(model: ModelSummary, asked: BoxOptions) -> BoxLayout | None:
    left = [each for each in model.outputs if each.shape and len(each.shape) <= 3]

    def take(stated: str | None, pattern: str, unnamed: list[TensorInfo]) -> TensorInfo | None:
        named = [
            x for x in left if (x.name == stated if stated else re.search(pattern, x.name, re.I))
        ]
        found = next(iter(named or unnamed), None)
        left[:] = [each for each in left if each != found]
        return found

    count = take(None, "^num|count|valid", [])
    boxes = take(asked.boxes, "box", [x for x in left if _last(x) == 4 and _rank(x) > 1])
    if boxes is None:
        return None
    flat = [each for each in left if _rank(each) < _rank(boxes)]
    scores = take(asked.scores, "score|logit|conf|prob", [x for x in left if "float" in x.dtype])
    if scores is None:
        return None
    # TensorFlow's detectors name their outputs so.
    usual: BoxFormat = "yxyx" if boxes.name.startswith("detection_boxes") else "xyxy"
    layout = BoxLayout(
        "separate", usual, boxes.name, scores.name, count=count.name if count else None
    )
    if _rank(scores) < _rank(boxes):
        classes = take(asked.classes, "class|label", [x for x in flat if x in left])
        return replace(layout, classes=classes.name) if classes else replace(layout, class_count=1)
    if asked.layout == "queries" or (not asked.layout and "logit" in scores.name.lower()):
        layout = replace(layout, kind="queries", format="cxcywh")
    return replace(layout, class_count=_last(scores))


def _in_one_output(
    model: ModelSummary, asked: BoxOptions, labelled: int | None
) -> BoxLayout | None:
    outputs = (each for each in model.outputs if asked.boxes in (None, each.name))
    output = next((each for each in outputs if _rank(each) in (2, 3)), None)
    if output is None:
        return None
    is_picked = output.name in (model.unordered or ())
    if asked.layout == "rows" or (is_picked and not asked.layout):
        return BoxLayout("rows", "xyxy", output.name) if _last(output) in (6, 7, None) else None
    if _rank(output) != 3:
        return None
    sizes = [axis if isinstance(axis, int) else 2**31 for axis in (output.shape or ())[1:]]
    classes = len(model.classes) or labelled
    fitting = [size for size in sizes if classes and size - classes in (4, 5)]
    width = min(fitting or sizes)
    if not 5 <= width < 2**31:
        return None
    transposed = sizes[1] != width
    is_v5 = width - 5 == classes if fitting else not transposed and width > 5
    is_v5 = is_v5 and not (transposed and not model.classes)  # only YOLOv8 exports it so
    kind = asked.layout or ("yolov5" if is_v5 else "yolov8")
    count = width - (5 if kind == "yolov5" else 4)
    return BoxLayout(kind, "cxcywh", output.name, class_count=count, transposed=transposed)


def _rank(output: TensorInfo) -> int:
    return len(output.shape or ())


def _last(output: TensorInfo) -> int | None:
    last = output.shape[-1] if output.shape else None
    return last if isinstance(last, int) else None
