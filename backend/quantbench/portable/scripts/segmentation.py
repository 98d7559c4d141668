"""Semantic segmentation."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from quantbench.portable.command import main
from quantbench.portable.inputs.images import prepared
from quantbench.portable.model import Model
from quantbench.portable.outputs.masks import mask_in, seen_part
from quantbench.portable.types import Array, Settings

UNSEEN = -1  # a pixel that the preprocessing cropped off


def predict(model: Model, *paths: str, mask: str = "") -> Iterator[Settings]:
    """Give each class's share of each image. --mask FILE.png saves the class of every pixel."""
    if mask and len(paths) > 1:
        raise ValueError("--mask takes one image at a time.")
    for path in paths:
        classes = segment(model, path)
        if mask:  # UNSEEN becomes the largest value: 255 or, in 16 bits, 65535
            Image.fromarray(classes.astype("uint8" if classes.max() < 255 else "uint16")).save(mask)
        counts = np.bincount(classes[classes != UNSEEN])
        found = [number for number in np.argsort(-counts, kind="stable") if counts[number]]
        yield {
            "shares": {model.name_of(x): round(float(counts[x] / counts.sum()), 4) for x in found}
        }


def segment(model: Model, path: str) -> Array:
    """The class of each pixel, at the image's own size."""
    sample, frame, (width, height) = prepared(path, model.reading)
    seen, box = seen_part(frame.window)
    left, top, right, bottom = np.rint(seen * (width, height, width, height)).astype(int).tolist()
    output, task = model.run(sample)[model.task["output"]], model.task
    classes = np.full((height, width), UNSEEN)
    classes[top:bottom, left:right] = mask_in(
        output, task["class_axis"], task["threshold"], (bottom - top, right - left), box.tolist()
    )
    return classes


if __name__ == "__main__":
    main(predict, Path(__file__).parent)
