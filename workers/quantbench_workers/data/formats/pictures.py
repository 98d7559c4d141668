"""Decode pictures, and turn them into a model's input."""

import base64
import io
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from quantbench.errors import BadData, TooLarge
from quantbench.files.archives import Files
from quantbench.inputs.labels import listed
from quantbench.inputs.pictures import PicturePlan
from quantbench.schema.assets import DataSummary, Inspected
from quantbench_workers.arrays import Array
from quantbench_workers.data.checks.labels import Labels
from quantbench_workers.data.formats.pack import Entry, PackWriter

MAX_PIXELS = 120_000_000
_MAX_FILE_BYTES = 2**30
# Not all that Pillow knows: for some formats it would start another program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_THUMBNAIL_SIDE = 96

Image.MAX_IMAGE_PIXELS = None  # `_opened` has the limit


def inspect_pictures(
    files: Files, labels: Labels, notes: list[str], filename: str, scratch: Path
) -> Inspected[DataSummary]:
    pack, unreadable = PackWriter(scratch), []
    for name, path in files.items():
        try:
            if path.stat().st_size > _MAX_FILE_BYTES:
                raise TooLarge(f"'{name}' is over 1 GiB.", "Make it smaller, or leave it out.")
            content = path.read_bytes()
            _as_seen(_opened(content, name), side=1)
        except TooLarge:
            raise
        except Exception:  # decoders raise all kinds
            unreadable.append(name)
        else:
            with pack.add(Entry(name, labels[name])) as member:
                member.write(content)
    if not pack.entries:
        raise BadData(
            f"No picture in '{filename}' can be read: {listed(unreadable)}.",
            f"Save them as one of {', '.join(_FORMATS)}.",
        )
    if unreadable:
        count = f"{len(unreadable):,} of the {len(files):,} pictures"
        notes = [f"{count} cannot be read, and were left out: {listed(unreadable, 20)}.", *notes]
    return pack.finish(notes, kind="pictures", arrays=())


def framed(content: bytes, plan: PicturePlan) -> Image.Image:
    """Resized and cropped, but not yet normalised."""
    picture = _as_seen(_opened(content, ""), side=4 * max(plan.resize))
    picture = picture.convert("L" if plan.channels == "grey" else "RGB")
    sizes = np.array(picture.size[::-1])
    resized = (
        np.array(plan.resize) if len(plan.resize) == 2 else sizes * plan.resize[0] // min(sizes)
    )
    # Only the part that the crop keeps is computed, however long and thin the picture is.
    kept = np.minimum(resized, plan.crop)
    start = (resized - kept) // 2
    (top, left), (bottom, right) = (
        np.minimum(x * sizes / resized, sizes) for x in (start, start + kept)
    )
    how = Image.Resampling[plan.interpolation.upper()]
    picture = picture.resize((int(kept[1]), int(kept[0])), how, (left, top, right, bottom))
    down, across = (kept - plan.crop) // 2
    return picture.crop((across, down, across + plan.crop[1], down + plan.crop[0]))


def as_input(picture: Image.Image, plan: PicturePlan) -> Array:
    pixels = np.asarray(picture).reshape(*plan.crop, -1).transpose(2, 0, 1)
    pixels = np.ascontiguousarray(pixels[::-1] if plan.channels == "bgr" else pixels, np.float32)
    mean, std = (np.array(each, np.float32)[:, None, None] for each in (plan.mean, plan.std))
    values: Array = (pixels * np.float32(plan.scale) - mean) / std
    return values if plan.layout == "nchw" else values.transpose(1, 2, 0)


def thumbnail(picture: Image.Image, side: int = _THUMBNAIL_SIDE, quality: int = 75) -> str:
    saved = io.BytesIO()
    ImageOps.contain(picture, (side, side)).save(saved, "JPEG", quality=quality)
    return base64.b64encode(saved.getvalue()).decode()


def shown(made: Array) -> str:
    """Of a picture that a pipeline made: rows of RGB from 0 to 1. Fine enough to compare by eye."""
    values = (np.nan_to_num(made).clip(0, 1) * 255).round().astype(np.uint8)
    return thumbnail(Image.fromarray(values), side=256, quality=90)


def _opened(content: bytes, name: str) -> Image.Image:
    picture = Image.open(io.BytesIO(content), formats=_FORMATS)
    if picture.width * picture.height > MAX_PIXELS:
        raise TooLarge(
            f"'{name}' is {picture.width}×{picture.height}, over the limit of "
            f"{MAX_PIXELS // 10**6} million pixels.",
            "Make it smaller, or leave it out.",
        )
    return picture


def _as_seen(picture: Image.Image, side: int) -> Image.Image:
    """As a viewer shows it: upright, in 8 bits, and on white. A JPEG may shrink towards `side`."""
    picture.draft(None, (side, side))
    with warnings.catch_warnings(action="ignore"):  # about odd EXIF
        picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(picture, np.float32))
        if picture.mode != "F":
            values /= 257
        elif values.max() <= 1:
            values *= 255
        return Image.fromarray(np.rint(values).clip(0, 255).astype(np.uint8))
    if picture.has_transparency_data:
        picture = Image.alpha_composite(
            Image.new("RGBA", picture.size, "white"), picture.convert("RGBA")
        )
    return picture.convert("RGB")
