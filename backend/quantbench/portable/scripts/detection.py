"""Object detection."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from quantbench.portable.command import main
from quantbench.portable.inputs.images import prepared
from quantbench.portable.model import Model
from quantbench.portable.outputs.boxes import boxes_in, in_whole_image, settled
from quantbench.portable.plans import BoxLayout
from quantbench.portable.types import Settings


def predict(model: Model, *paths: str, threshold: float = -1.0) -> Iterator[Settings]:
    """Give the objects in each image whose score reaches the threshold, by default the run's.

    A box is its left, top, right and bottom, in the pixels of the image as a viewer shows it.
    """
    least = model.task["threshold"] if threshold < 0 else threshold
    for path in paths:
        sample, frame, (width, height) = prepared(path, model.reading)
        outputs = model.run(sample)
        layout = settled(BoxLayout(**model.task["layout"]), outputs, model.task["named_classes"])
        found = in_whole_image(boxes_in(outputs, layout, frame.image.size), frame.window)
        boxes = found.corners * (width, height, width, height)
        objects = [
            {
                "label": model.name_of(found.classes[place]),
                "class": int(found.classes[place]),
                "score": round(float(found.scores[place]), 6),
                "box": boxes[place].round(1).tolist(),
            }
            for place in np.argsort(-found.scores, kind="stable")
            if found.scores[place] >= least
        ]
        yield {"objects": objects}


if __name__ == "__main__":
    main(predict, Path(__file__).parent)
