"""Boxes in YOLO's label files: one for each image, with a line for each box."""

import re
from collections.abc import Collection, Iterator
from pathlib import PurePosixPath

import yaml

from quantbench.errors import BadData
from quantbench.files.archives import Files
from quantbench.text import decode
from quantbench_workers.data.checks.annotations.base import (
    PICTURE_FOLDER,
    Box,
    BoxAnnotator,
    start_of,
)

_LINE = re.compile(r"^\s*\d+(\.0*)?([ \t,]+[-+.,\deE]+){4}", re.MULTILINE)
_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "coco.names")
_FOLDERS = ("labels", "label", "annotations", "txt")
_FILES_TO_TELL = 50


def find_yolo(pictures: Collection[str], files: Files) -> "Yolo | None":
    texts = {_key(name): name for name in files if name.lower().endswith(".txt")}
    own = {picture: texts.pop(key) for picture in pictures if (key := _key(picture)) in texts}
    filled = [name for name in own.values() if files[name].is_file() and files[name].stat().st_size]
    if not any(_LINE.search(start_of(files[name])) for name in filled[:_FILES_TO_TELL]):
        return None
    found, folders = Yolo(own, files), {PurePosixPath(name).parent for name in own.values()}
    for name in map(PurePosixPath, texts.values()):
        if name.parent in folders and name.name.lower() not in _NAME_LISTS:
            found.misfit("Label files have no image", str(name))
    return found


class Yolo(BoxAnnotator):
    def __init__(self, own: dict[str, str], files: Files) -> None:
        super().__init__(_class_names(files))
        self._own, self._files = own, files

    def labels_of(self, picture: str, size: tuple[int, int]) -> bytes | None:
        if picture not in self._own:
            self.misfit("Images with no label file count as showing nothing", picture)
            return self._stored([])
        return self._stored(self._boxes_in(self._own[picture]))

    def _boxes_in(self, name: str) -> Iterator[tuple[str, Box]]:
        for number, line in enumerate(decode(self._files[name].read_bytes()).splitlines(), 1):
            if not line.strip() or line.startswith("#"):
                continue
            try:
                yield f"line {number} of {name}", _box(line)
            except (ValueError, OverflowError) as error:
                raise BadData(
                    f"Line {number} of '{name}' is no box: '{line:.80}'.",
                    "Write its class's number, then its centre's x and y, its width and its "
                    "height, as shares of the image from 0 to 1.",
                ) from error


def _box(line: str) -> Box:
    cells = line.split()
    cells = line.split(",") if len(cells) < 5 else [x.strip(",").replace(",", ".") for x in cells]
    kind, *numbers = map(float, cells)
    if kind < 0 or not kind.is_integer() or not all(abs(each) <= 2 for each in numbers[:4]):
        raise ValueError(line)
    if len(numbers) > 5 and len(numbers) % 2 == 0 and max(numbers) < 2:  # an outline's corners
        across, down = numbers[::2], numbers[1::2]
        return Box(int(kind), min(across), min(down), max(across), max(down))
    x, y, width, height = numbers[:4]
    return Box(int(kind), x - width / 2, y - height / 2, x + width / 2, y + height / 2)


def _key(name: str) -> tuple[str, ...]:
    """The same for images/val/a.jpg and labels/val/a.txt."""
    path = PurePosixPath(name.casefold())
    folders = (x for x in path.parts[:-1] if not (PICTURE_FOLDER.fullmatch(x) or x in _FOLDERS))
    return *folders, path.stem


def _class_names(files: Files) -> dict[int, str]:
    for name, path in files.items():
        if PurePosixPath(name).name.lower() in _NAME_LISTS:
            return dict(enumerate(filter(None, map(str.strip, start_of(path).splitlines()))))
        if name.endswith((".yaml", ".yml")) and (names := _names_in(start_of(path), name)):
            return names
    return {}


def _names_in(settings: str, filename: str) -> dict[int, str]:
    if not re.search("^names:", settings, re.MULTILINE):
        return {}
    try:
        names = yaml.load(settings, yaml.BaseLoader)["names"]  # which leaves 'no' a word
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return {int(number): str.strip(name) for number, name in pairs}
    except (yaml.YAMLError, RecursionError, TypeError, ValueError) as error:
        raise BadData(
            f"The names in '{filename}' cannot be read: {error!s:.200}.",
            "Write them as names: [person, bicycle].",
        ) from error
