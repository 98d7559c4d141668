"""Boxes in COCO's JSON."""

import math
import re
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from quantbench.errors import BadData
from quantbench.files.archives import Files
from quantbench.text import listed, well_formed
from quantbench_workers.data.checks.annotations.base import Box, BoxAnnotator, read_json, start_of
from quantbench_workers.data.checks.labels import file_finder

_KEYS = re.compile(r'"(images|annotations|categories)"\s*:\s*\[')
_OTHER_TASKS = re.compile("captions|keypoints|panoptic|stuff")


def is_coco(start: str) -> bool:
    return bool(_KEYS.search(start) and re.search('"(file_name|bbox)"', start))


def find_coco(pictures: Collection[str], files: Files) -> "Coco | None":
    found = [
        name
        for name, path in files.items()
        if name.lower().endswith(".json") and path.is_file() and _KEYS.search(start_of(path))
    ]
    found = [name for name in found if not _OTHER_TASKS.search(name)] or found
    if len(found) > 1:
        raise BadData(f"It holds several of COCO's files: {listed(found)}.", "Bring one of them.")
    content = read_json(files[found[0]], found[0]) if found else None
    if not (isinstance(content, dict) and {"images", "annotations"} <= content.keys()):
        return None
    first = content["annotations"][:1] if isinstance(content["annotations"], list) else []
    is_captions = any(isinstance(x, dict) and "caption" in x and "bbox" not in x for x in first)
    return None if is_captions else Coco(content, found[0], pictures)


class Coco(BoxAnnotator):
    def __init__(self, content: dict[str, Any], filename: str, pictures: Collection[str]) -> None:
        super().__init__({})
        self._filename, find = filename, file_finder(pictures)
        self._images: dict[str, tuple[object, float, float]] = {}  # its id, width and height
        self._boxes = defaultdict[object, list[tuple[str, Box]]](list)  # in pixels
        where = "its list of categories"
        try:
            categories = content.get("categories") or []
            self._names = {int(each["id"]): well_formed(str(each["name"])) for each in categories}
            groups = {x.get("supercategory") for x in categories if int(x["id"])}
            for place, each in enumerate(content["images"]):
                where, name = f"images[{place}]", well_formed(each["file_name"]).replace("\\", "/")
                sides = (float(each.get(side) or 0) for side in ("width", "height"))
                matches = find(name)
                is_anothers = matches and matches[0] in self._images and "/" in name
                if len(matches) == 1 and (matches[0].endswith(name) or not is_anothers):
                    self._images[matches[0]] = (str(each["id"]), next(sides), next(sides))
                else:
                    self.misfit(f"Images that {filename} lists are missing", name)
            known = {str(each["id"]) for each in content["images"]}
            for place, each in enumerate(content["annotations"]):
                where = f"annotations[{place}]"
                self._boxes[str(each["image_id"])].append((where, _box(each)))
                if str(each["image_id"]) not in known:
                    self.misfit("Boxes of an image that is not listed were left out", where)
            # Roboflow lists the group of all classes as the class 0.
            used = {box.number for boxes in self._boxes.values() for _, box in boxes}
            if 0 in self._names.keys() - used and self._names[0] in groups:
                del self._names[0]
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
            what = f"lacks {error}" if isinstance(error, KeyError) else f"is wrong: {error}"
            raise BadData(
                f"In '{filename}', {where} {what:.200}.",
                "An image needs an id and a file_name. An annotation needs an image_id, a "
                "category_id and a bbox of x, y, width and height.",
            ) from error
        if not self._images:
            raise BadData(
                f"None of the images that '{filename}' names is there.",
                "Bring the folder, or a zip, that holds both.",
            )

    def labels_of(self, picture: str, size: tuple[int, int]) -> bytes | None:
        if picture not in self._images:
            self.misfit(f"Images that {self._filename} does not list have no labels", picture)
            return None
        number, width, height = self._images[picture]
        width, height = width or size[0], height or size[1]
        if not math.isclose(width / height, size[0] / size[1], rel_tol=0.05):
            self.misfit("Images of another shape than is listed have no labels", picture)
            return None
        return self._stored(
            (
                f"{where} of {picture}",
                Box(kind, left / width, top / height, right / width, bottom / height, is_crowd),
            )
            for where, (kind, left, top, right, bottom, is_crowd) in self._boxes[number]
        )


def _box(annotation: dict[str, Any]) -> Box:
    left, top, width, height = map(float, annotation["bbox"])
    is_crowd = bool(int(annotation.get("iscrowd") or 0))
    return Box(int(annotation["category_id"]), left, top, left + width, top + height, is_crowd)
