"""Decode images, and turn them into a model's input."""

import base64
import io
import warnings
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from quantbench.errors import TooLarge
from quantbench.inputs.pictures import PicturePlan
from quantbench_workers.arrays import Array, Tensors

MAX_PIXELS = 120_000_000
# Not all that Pillow knows: for some formats it would start another program.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_THUMBNAIL_SIDE = 96
_LONGEST_SIDE = 4096  # of an image that is neither cropped nor stretched

Image.MAX_IMAGE_PIXELS = None  # `opened` has the limit


class Framed(NamedTuple):
    picture: Image.Image  # resized, and cropped or padded, but not yet normalised
    window: Array  # its left, top, right and bottom, in shares of the whole image's sides


def framed(content: bytes, plan: PicturePlan) -> Framed:
    picture = decoded(content, "", side=4 * max(plan.resize))
    picture = picture.convert("L" if plan.channels == "grey" else "RGB")
    sizes = np.array(picture.size[::-1])
    resized = _resized(sizes, plan)
    crop = np.array(plan.crop or resized)
    # Only the part that the crop keeps is computed, however long and thin the image is.
    kept = np.minimum(resized, crop)
    start = (resized - kept) // 2
    (top, left), (bottom, right) = (
        np.minimum(x * sizes / resized, sizes) for x in (start, start + kept)
    )
    how = Image.Resampling[plan.interpolation.upper()]
    picture = picture.resize((int(kept[1]), int(kept[0])), how, (left, top, right, bottom))
    margin = (crop - kept + (plan.pad is None)) // 2
    canvas = Image.new(picture.mode, crop[::-1].tolist(), (plan.pad or 0,) * len(picture.mode))
    canvas.paste(picture, tuple(margin[::-1].tolist()))
    corners = np.array([start - margin, start - margin + crop]) / resized
    return Framed(canvas, corners[:, ::-1].ravel())


def _resized(sizes: Array, plan: PicturePlan) -> Array:
    if plan.pad is not None:
        scale = min(np.array(plan.resize) / sizes)
    elif len(plan.resize) == 2:
        return np.array(plan.resize)
    elif plan.crop is None and plan.resize[0] * max(sizes) > (
        most := plan.longest or _LONGEST_SIDE
    ) * min(sizes):
        scale = most / max(sizes)
    else:
        return np.array(sizes * plan.resize[0] // min(sizes))
    return np.array(np.maximum(np.rint(sizes * scale), 1), int)


def as_inputs(picture: Image.Image, plan: PicturePlan) -> Tensors:
    pixels = np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)
    pixels = np.ascontiguousarray(pixels[::-1] if plan.channels == "bgr" else pixels, np.float32)
    mean, std = (np.array(each, np.float32)[:, None, None] for each in (plan.mean, plan.std))
    values = (pixels * np.float32(plan.scale) - mean) / std
    inputs = {plan.input.name: values if plan.layout == "nchw" else values.transpose(1, 2, 0)}
    for mask in plan.arrays[1:]:
        sides = zip(mask.shape or (), pixels.shape[1:], strict=True)
        inputs[mask.name] = np.ones([int(fixed or side) for fixed, side in sides], mask.dtype)
    return inputs


def upright_size(content: bytes) -> tuple[int, int]:
    picture = opened(content, "")
    with warnings.catch_warnings(action="ignore"):  # about odd EXIF
        is_on_its_side = picture.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return (picture.height, picture.width) if is_on_its_side else picture.size


def thumbnail(picture: Image.Image, side: int = _THUMBNAIL_SIDE, quality: int = 75) -> str:
    saved = io.BytesIO()
    ImageOps.contain(picture, (side, side)).save(saved, "JPEG", quality=quality)
    return base64.b64encode(saved.getvalue()).decode()


def shown(made: Array) -> str:
    """Of an image that a pipeline made: rows of RGB from 0 to 1. Fine enough to compare by eye."""
    values = (np.nan_to_num(made).clip(0, 1) * 255).round().astype(np.uint8)
    return thumbnail(Image.fromarray(values), side=256, quality=90)


def opened(content: bytes, name: str) -> Image.Image:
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
    picture = opened(content, name)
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
