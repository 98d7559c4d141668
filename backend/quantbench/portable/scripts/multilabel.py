"""Multi-label classification."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from quantbench.portable.command import main
from quantbench.portable.model import Model
from quantbench.portable.types import Settings


def predict(model: Model, *given: str) -> Iterator[Settings]:
    """Give the classes whose score is above the threshold, and the scores of all."""
    for sample in model.samples(given):
        scores = model.run(sample)[model.task["output"]].astype(float)
        by_class = np.atleast_1d(np.moveaxis(scores, model.task["class_axis"] or -1, -1)[0])
        holds = (by_class > model.task["threshold"]).reshape(-1, by_class.shape[-1]).any(axis=0)
        numbers = np.flatnonzero(holds).tolist()
        labels = [model.name_of(number) for number in numbers]
        yield {"labels": labels, "classes": numbers, "scores": by_class.round(6).tolist()}


if __name__ == "__main__":
    main(predict, Path(__file__).parent)
