"""Boxes and masks, drawn on a small copy of their image."""

import colorsys
from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from quantbench_workers.arrays import Array
from quantbench_workers.data.formats.pictures import thumbnail

SIDE = 320
_GOLDEN_TURN = 0.618034  # so that classes with near numbers get hues far apart


def with_boxes(picture: Image.Image, boxes: Iterable[tuple[Array, int, str]]) -> str:
    """Each has its corners in shares of the image, its class, and a caption."""
    picture = ImageOps.contain(picture.convert("RGB"), (SIDE, SIDE))
    pen = ImageDraw.Draw(picture)
    for corners, number, caption in boxes:
        left, top, right, bottom = (corners * (picture.size * 2)).tolist()
        pen.rectangle((left, top, right, bottom), outline=_colour(number), width=2)
        pen.rectangle(pen.textbbox((left + 2, top), caption), _colour(number))
        pen.text((left + 2, top), caption, "black")
    return thumbnail(picture, SIDE)


def with_mask(picture: Image.Image | None, classes: Array) -> str:
    """Pixels of a negative class are black."""
    mask = Image.fromarray(classes.astype(np.int32))
    small = np.asarray(ImageOps.contain(mask, (SIDE, SIDE), Image.Resampling.NEAREST))
    present, places = np.unique(small, return_inverse=True)
    palette = np.array([_colour(each) if each >= 0 else (0, 0, 0) for each in present], np.uint8)
    tinted = Image.fromarray(palette[places.reshape(small.shape)])
    if picture is not None:
        tinted = Image.blend(picture.convert("RGB").resize(tinted.size), tinted, 0.55)
    return thumbnail(tinted, SIDE)


def _colour(number: int) -> tuple[int, int, int]:
    red, green, blue = colorsys.hsv_to_rgb(number * _GOLDEN_TURN % 1, 0.7, 255)
    return round(red), round(green), round(blue)
