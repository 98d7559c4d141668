"""Find the boxes or masks that came with pictures."""

import re
from dataclasses import dataclass

from quantbench.files.archives import Files
from quantbench_workers.data.checks.annotations.base import Annotator
from quantbench_workers.data.checks.annotations.coco import find_coco
from quantbench_workers.data.checks.annotations.masks import find_masks
from quantbench_workers.data.checks.annotations.yolo import find_yolo

_VALIDATION = re.compile(r"(^|[/_])val(id|idation)?\d*[/.]", re.IGNORECASE)
_OTHER_SPLITS = re.compile(r"(^|[/_])(train|training|test)\d*[/.]", re.IGNORECASE)


@dataclass(frozen=True)
class Annotated:
    pictures: Files
    annotator: Annotator
    notes: tuple[str, ...]


def annotated(pictures: Files, files: Files) -> Annotated | None:
    notes: tuple[str, ...] = ()
    if any(map(_VALIDATION.search, pictures)) and any(map(_OTHER_SPLITS.search, pictures)):
        files = {name: path for name, path in files.items() if not _OTHER_SPLITS.search(name)}
        pictures = {name: path for name, path in pictures.items() if name in files}
        notes = ("Only its validation part was taken, and not that for training or testing.",)
    if masks := find_masks(pictures, files):
        return Annotated({name: pictures[name] for name in masks.pictures}, masks, notes)
    boxes = find_coco(pictures, files) or find_yolo(pictures, files)
    return Annotated(pictures, boxes, notes) if boxes else None
