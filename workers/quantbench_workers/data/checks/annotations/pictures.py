"""Find the boxes or masks that came with images."""

import re
from dataclasses import dataclass

from quantbench.files.archives import Files
from quantbench_workers.data.checks.annotations.base import Annotator
from quantbench_workers.data.checks.annotations.coco import find_coco
from quantbench_workers.data.checks.annotations.masks import find_masks
from quantbench_workers.data.checks.annotations.yolo import find_yolo

# A folder or a file of labels, such as val2017/, obj_Train_data/ and instances_test.json.
_TRAINING, _VALIDATION, _TESTING = (
    re.compile(rf"(^|[/_])({names})\d*(_[a-z]+/|/|\.json)", re.IGNORECASE)
    for names in ("train|training", "val|valid|validation", "test|testing")
)


@dataclass(frozen=True)
class Annotated:
    pictures: Files
    annotator: Annotator
    notes: tuple[str, ...]


def annotated(pictures: Files, files: Files) -> Annotated | None:
    notes: tuple[str, ...] = ()
    parts = {"validation": _VALIDATION, "test": _TESTING, "training": _TRAINING}
    if present := [name for name, part in parts.items() if any(map(part.search, pictures))]:
        wanted = parts.pop(present[0])
        files = {
            name: path
            for name, path in files.items()
            if wanted.search(name) or not any(part.search(name) for part in parts.values())
        }
        pictures = {name: path for name, path in pictures.items() if name in files}
        notes = (f"Only its {present[0]} part was taken.",) * (len(present) > 1)
    if masks := find_masks(pictures, files):
        return Annotated({name: pictures[name] for name in masks.pictures}, masks, notes)
    boxes = find_coco(pictures, files) or find_yolo(pictures, files)
    return Annotated(pictures, boxes, notes) if boxes else None
