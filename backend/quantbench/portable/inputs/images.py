"""An image file as a model's input: upright, resized, cropped or padded, and normalized."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from quantbench.portable.plans import Framing
from quantbench.portable.types import Array, Settings, Tensors

# Not all that Pillow knows: for some formats it would start another program.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_LONGEST_SIDE = 4096  # of an image that is neither cropped nor stretched


def read(folder: Path, settings: Settings, paths: Sequence[str]) -> Iterator[Tensors]:
    return (prepared(path, settings)[0] for path in paths)


def prepared(path: str, settings: Settings) -> tuple[Tensors, "Framed", tuple[int, int]]:
    """The model's inputs, how they were cut from the image, and the image's width and height."""
    plan = Framing(**settings["framing"])
    with Path(path).open("rb") as file:
        try:
            image = Image.open(file, formats=FORMATS)
            size, frame = upright_size(image), framed(image, plan)
        except (OSError, Image.DecompressionBombError) as error:
            raise ValueError(
                f"'{path}' is damaged or too large, or is none of {', '.join(FORMATS)}."
            ) from error
    masks = {name: pixel_mask(frame.image, shape) for name, shape in settings["masks"].items()}
    return {settings["input"]: normalized(frame.image, plan), **masks}, frame, size


class Framed(NamedTuple):
    image: Image.Image  # resized, and cropped or padded, but not yet normalised
    window: Array  # its left, top, right and bottom, in shares of the whole image's sides


def framed(image: Image.Image, plan: Framing) -> Framed:
    image = viewed(image, side=4 * max(plan.resize))
    image = image.convert("L" if plan.channels == "grey" else "RGB")
    sizes = np.array(image.size[::-1])
    resized = _resized(sizes, plan)
    crop = np.array(plan.crop or resized)
    # Only the part that the crop keeps is computed, however long and thin the image is.
    kept = np.minimum(resized, crop)
    start = (np.rint if plan.rounds_crop else np.floor)((resized - kept) / 2).astype(int)
    (top, left), (bottom, right) = (
        np.minimum(x * sizes / resized, sizes) for x in (start, start + kept)
    )
    how = Image.Resampling[plan.interpolation.upper()]
    image = image.resize((int(kept[1]), int(kept[0])), how, (left, top, right, bottom))
    margin = (crop - kept + (plan.pad is None)) // 2
    canvas = Image.new(image.mode, crop[::-1].tolist(), (plan.pad or 0,) * len(image.mode))
    canvas.paste(image, tuple(margin[::-1].tolist()))
    corners = np.array([start - margin, start - margin + crop]) / resized
    return Framed(canvas, corners[:, ::-1].ravel())


def _resized(sizes: Array, plan: Framing) -> Array:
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


def normalized(image: Image.Image, plan: Framing) -> Array:
    pixels = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    pixels = np.ascontiguousarray(pixels[::-1] if plan.channels == "bgr" else pixels, np.float32)
    mean, std = (np.array(each, np.float32)[:, None, None] for each in (plan.mean, plan.std))
    values: Array = (pixels * np.float32(plan.scale) - mean) / std
    return values if plan.layout == "nchw" else values.transpose(1, 2, 0)


def pixel_mask(image: Image.Image, shape: Sequence[int | str | None]) -> Array:
    """For a model that is told which pixels are no padding: all."""
    sides = zip(shape, image.size[::-1], strict=True)
    return np.ones([int(fixed or side) for fixed, side in sides], bool)


def upright_size(image: Image.Image) -> tuple[int, int]:
    with warnings.catch_warnings(action="ignore"):  # about odd EXIF
        is_on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return (image.height, image.width) if is_on_its_side else image.size


def viewed(image: Image.Image, side: int) -> Image.Image:
    """As a viewer shows it: upright, in 8 bits, and on white. A JPEG may shrink towards `side`."""
    image.draft(None, (side, side))
    with warnings.catch_warnings(action="ignore"):  # about odd EXIF
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(image, np.float32))
        if image.mode != "F":
            values /= 257
        elif values.max() <= 1:
            values *= 255
        return Image.fromarray(np.rint(values).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
