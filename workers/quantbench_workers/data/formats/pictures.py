"""Decode images, and turn them into a model's input."""

import base64
import io

import numpy as np
from PIL import Image, ImageOps

from quantbench.errors import TooLarge
from quantbench.inputs.pictures import PicturePlan
from quantbench.portable.inputs import images
from quantbench_workers.arrays import Array, Tensors

MAX_PIXELS = 120_000_000
_THUMBNAIL_SIDE = 96

Image.MAX_IMAGE_PIXELS = None  # `opened` has the limit


def framed(content: bytes, plan: PicturePlan) -> images.Framed:
    return images.framed(opened(content, ""), plan)


def as_inputs(picture: Image.Image, plan: PicturePlan) -> Tensors:
    masks = {x.name: images.pixel_mask(picture, x.shape or ()) for x in plan.arrays[1:]}
    return {plan.input.name: images.normalized(picture, plan), **masks}


def upright_size(content: bytes) -> tuple[int, int]:
    return images.upright_size(opened(content, ""))


def decoded(content: bytes, name: str, side: int) -> Image.Image:
    return images.viewed(opened(content, name), side)


def thumbnail(picture: Image.Image, side: int = _THUMBNAIL_SIDE, quality: int = 75) -> str:
    saved = io.BytesIO()
    ImageOps.contain(picture, (side, side)).save(saved, "JPEG", quality=quality)
    return base64.b64encode(saved.getvalue()).decode()


def shown(made: Array) -> str:
    """Of an image that a pipeline made: rows of RGB from 0 to 1. Fine enough to compare by eye."""
    values = (np.nan_to_num(made).clip(0, 1) * 255).round().astype(np.uint8)
    return thumbnail(Image.fromarray(values), side=256, quality=90)


def opened(content: bytes, name: str) -> Image.Image:
    picture = Image.open(io.BytesIO(content), formats=images.FORMATS)
    if picture.width * picture.height > MAX_PIXELS:
        raise TooLarge(
            f"'{name}' is {picture.width}×{picture.height}, over the limit of "
            f"{MAX_PIXELS // 10**6} million pixels.",
            "Make it smaller, or leave it out.",
        )
    return picture
