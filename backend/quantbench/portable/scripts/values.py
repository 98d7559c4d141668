"""Regression, embeddings, or any other numbers."""

from collections.abc import Iterator
from pathlib import Path

from quantbench.portable.command import main
from quantbench.portable.model import Model
from quantbench.portable.types import Array, Settings


def predict(model: Model, *given: str) -> Iterator[Settings]:
    """Give each sample's outputs, by name."""
    for sample in model.samples(given):
        yield {name: _plain(values) for name, values in model.run(sample).items()}


def _plain(values: Array) -> object:
    if values.size == 1 and values.ndim <= 2:
        return values.item()
    return (values[0] if len(values) == 1 else values).tolist()


if __name__ == "__main__":
    main(predict, Path(__file__).parent)
