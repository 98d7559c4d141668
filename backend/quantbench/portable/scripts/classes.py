"""Classification."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from quantbench.portable.command import main
from quantbench.portable.model import Model
from quantbench.portable.types import Array, Settings


def predict(model: Model, *given: str) -> Iterator[Settings]:
    """Give each sample's class, or that of each of its tokens or pixels."""
    for sample in model.samples(given):
        values = model.run(sample)[model.task["output"]]
        if values.dtype.kind in "OU":  # the model names the class itself
            yield {"label": values.squeeze().tolist()}
            continue
        numbers, figures = _classes(values, model.task)
        labels = np.vectorize(model.name_of, [object])(numbers)
        found = {"label": labels, "class": numbers, **figures}
        yield {key: np.squeeze(each).tolist() for key, each in found.items()}


def _classes(values: Array, task: Settings) -> tuple[Array, dict[str, Array]]:
    if values.dtype.kind != "f":
        return (values[:, 0] if task["is_ranking"] else values).astype(int), {}
    values = values.astype(float)
    if task["threshold"] is not None:  # one score, for the second of two classes
        return (values > task["threshold"]).astype(int), {"score": values.round(6)}
    axis = task["class_axis"] or (1 if values.ndim > 3 else -1)
    adds_up = task["ends_in_softmax"] or np.allclose(values.sum(axis), 1, atol=1e-4)
    are_probabilities = adds_up and values.min() >= 0  # a file made elsewhere may lack the Softmax
    shares = values if are_probabilities else np.exp(values - values.max(axis, keepdims=True))
    probability = shares.max(axis) / shares.sum(axis)
    return np.asarray(values.argmax(axis)), {"probability": probability.round(6)}


if __name__ == "__main__":
    main(predict, Path(__file__).parent)
