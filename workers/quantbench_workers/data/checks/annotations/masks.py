"""Masks: for each image another, whose pixels are the numbers of classes."""

import io
import math
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from quantbench.errors import BadData
from quantbench.files.archives import Files
from quantbench.schema.assets import Annotations
from quantbench_workers.arrays import Array
from quantbench_workers.data.checks.annotations.base import PICTURE_FOLDER, Annotator
from quantbench_workers.data.formats.pictures import opened

_MASK_FOLDER = re.compile(
    r"(\w+_)?(masks?|labels?|annotations?|segmentations?|gt|ground_?truth)"
    "|ann_dir|segmentationclass|trimaps|gtfine"
)
_MASK_SUFFIX = re.compile(r"[_.-](mask|seg|segmentation|label|gt|gtfine_label(train)?ids)$")
_MOST_VALUES = 4096


def find_masks(names: Collection[str], files: Files) -> "Masks | None":
    """A folder called 'mask' or 'label' may also be a class of photographs."""
    keys = {name: _key(name) for name in names}
    masks = {key: name for name, (key, is_mask) in keys.items() if is_mask}
    own = {name: masks.get(key) for name, (key, is_mask) in keys.items() if not is_mask}
    if 2 * sum(map(bool, own.values())) < max(min(len(own), len(masks)), 1):
        return None
    if _is_a_photograph(files[next(filter(None, own.values()))]):
        return None
    # Any other folder holds yet another kind of mask, as VOC's SegmentationObject does.
    folders = {PurePosixPath(name).parent for name, mask in own.items() if mask}
    found = Masks({x: mask for x, mask in own.items() if PurePosixPath(x).parent in folders}, files)
    for name in sorted({*masks.values()} - {*own.values()}):
        found.misfit("Masks have no image", name)
    return found


def _is_a_photograph(path: Path) -> bool:
    with suppress(Exception):  # a damaged one is named later
        return opened(path.read_bytes(), "").convert("RGB").getcolors(256) is None
    return False


def _key(name: str) -> tuple[tuple[str, ...], bool]:
    """What an image and its mask have in common, and whether this is the mask."""
    path = PurePosixPath(name.casefold())
    stem = _MASK_SUFFIX.sub("", path.stem)
    folders = [x for x in path.parts[:-1] if not _MASK_FOLDER.fullmatch(x)]
    is_mask = stem != path.stem or len(folders) < len(path.parts) - 1
    rest = (each for each in folders if not PICTURE_FOLDER.fullmatch(each))
    return (*rest, stem.removesuffix("_leftimg8bit")), is_mask


class Masks(Annotator):
    def __init__(self, own: dict[str, str | None], files: Files) -> None:
        super().__init__()
        self.pictures, self._files = own, files

    @property
    def summary(self) -> Annotations:
        return Annotations(kind="masks", counts=self._counts)

    def labels_of(self, picture: str, size: tuple[int, int]) -> bytes | None:
        if not (name := self.pictures[picture]):
            self.misfit("Images with no mask have no labels", picture)
            return None
        try:
            mask = opened(self._files[name].read_bytes(), name)
            mask.load()  # type: ignore[no-untyped-call, unused-ignore]
        except Exception:  # decoders raise all kinds
            self.misfit("Masks that cannot be read were left out", name)
            return None
        if not math.isclose(mask.width / mask.height, size[0] / size[1], rel_tol=0.05):
            self.misfit("Masks of another shape than their image were left out", name)
            return None
        classes = _classes_in(mask, name)
        values, counts = np.unique(classes, return_counts=True)
        self._counts.update(dict(zip(map(str, values), counts.tolist(), strict=True)))
        if len(self._counts) > _MOST_VALUES:
            raise _no_classes(name, f"brings the masks to over {_MOST_VALUES:,} different values")
        saved = io.BytesIO()
        Image.fromarray(classes).save(saved, "PNG", compress_level=1)
        return saved.getvalue()


def _classes_in(mask: Image.Image, name: str) -> Array:
    if mask.format == "JPEG":  # whose noise leaves only black and white apart
        return np.where(np.asarray(mask.convert("L")) > 127, 255, 0).astype(np.uint8)
    values = np.asarray(mask)
    if values.ndim == 3:
        if values.shape[2] > 2 and (values[..., :3] != values[..., :1]).any():
            raise _no_classes(name, "is in colours")
        values = values[..., 0]
    if values.min() < 0 or values.max() >= 2**16 or (values != np.rint(values)).any():
        raise _no_classes(name, "holds other values than whole numbers up to 65,535")
    return values.astype(np.uint8 if values.max() < 256 else np.uint16)


def _no_classes(name: str, why: str) -> BadData:
    return BadData(
        f"The mask '{name}' {why}, so its classes cannot be told.",
        "Save it as a grey or palette PNG whose values are the numbers of the model's classes.",
    )
