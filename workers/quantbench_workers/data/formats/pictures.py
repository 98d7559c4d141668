"""Decode pictures, and turn them into a model's input."""

import base64
import io
import warnings

import numpy as np
from PIL import Image, ImageOps

from quantbench.errors import TooLarge
from quantbench.inputs.pictures import PicturePlan
from quantbench_workers.arrays import Array

MAX_PIXELS = 120_000_000
# Not all that Pillow knows: for some formats it would start another program.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_THUMBNAIL_SIDE = 96

Image.MAX_IMAGE_PIXELS = None  # `_opened` has the limit


def framed(content: bytes, plan: PicturePlan) -> Image.Image:
    """Resized and cropped, but not yet normalised."""
    picture = decoded(content, "", side=4 * max(plan.resize))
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
    picture = Image.open(io.BytesIO(content), formats=FORMATS)
    if picture.width * picture.height > MAX_PIXELS:
        raise TooLarge(
            f"'{name}' is {picture.width}×{picture.height}, over the limit of "
            f"{MAX_PIXELS // 10**6} million pixels.",
            "Make it smaller, or leave it out.",
        )
    return picture


def decoded(content: bytes, name: str, side: int) -> Image.Image:
    """As a viewer shows it: upright, in 8 bits, and on white. A JPEG may shrink towards `side`."""
    picture = _opened(content, name)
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
