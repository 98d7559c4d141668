"""What the readers of boxes and masks share."""

import json
import re
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from quantbench.errors import BadData, TooLarge
from quantbench.files.text_tables import MAX_JSON_BYTES
from quantbench.schema.assets import Annotations
from quantbench.text import decode, listed

PICTURE_FOLDER = re.compile(r"(\w+_)?(images?|imgs?|pictures)|img_dir|jpegimages|leftimg8bit")
_SLACK = 0.01  # of an image's side, by which a box may stick out from rounding


class Annotator(ABC):
    """Gives each image its labels, and keeps count of those that do not fit."""

    def __init__(self) -> None:
        self._counts = Counter[str]()
        self._misfits = defaultdict[str, list[str]](list)

    @abstractmethod
    def labels_of(self, picture: str, size: tuple[int, int]) -> bytes | None:
        """As they are stored. `size` is the width and the height."""

    @property
    @abstractmethod
    def summary(self) -> Annotations: ...

    def misfit(self, what: str, where: str) -> None:
        self._misfits[what].append(where)

    def notes(self) -> Iterator[str]:
        for what, places in self._misfits.items():
            yield f"{what} ({len(places):,}): {listed(list(dict.fromkeys(places)))}."


class Box(NamedTuple):
    """In shares of the image's sides."""

    number: int  # of its class
    left: float
    top: float
    right: float
    bottom: float
    is_crowd: bool = False


class BoxAnnotator(Annotator):
    def __init__(self, names: dict[int, str]) -> None:
        super().__init__()
        self._names = names

    @property
    def summary(self) -> Annotations:
        return Annotations(kind="boxes", counts=self._counts, names=self._names)

    def _stored(self, boxes: Iterable[tuple[str, Box]]) -> bytes:
        """Each comes with where it was written."""
        kept = []
        for where, box in boxes:
            left, top, right, bottom = (min(max(side, 0), 1) for side in box[1:5])
            if not (left < right and top < bottom):
                self.misfit("Boxes that are empty or outside their image were left out", where)
                continue
            if min(box[1:5]) < -_SLACK or max(box[1:5]) > 1 + _SLACK:
                self.misfit("Boxes that stick out of their image were cut to it", where)
            self._counts[str(box.number)] += 1
            kept.append(Box(box.number, left, top, right, bottom, box.is_crowd))
        return json.dumps(kept).encode()


def read_json(path: Path, filename: str) -> Any:
    if path.stat().st_size > MAX_JSON_BYTES:
        raise TooLarge(f"'{filename}' is over 256 MiB.", "Bring a part of the data set.")
    try:
        return json.loads(decode(path.read_bytes()))
    except (ValueError, RecursionError) as error:
        raise BadData(f"'{filename}' is not JSON: {error}.", "Save or copy it again.") from error


def start_of(path: Path) -> str:
    with path.open("rb") as file:
        return decode(file.read(2**16))
