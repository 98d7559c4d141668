"""Speech recognition."""

from collections.abc import Iterator
from pathlib import Path

from quantbench.portable.command import main
from quantbench.portable.model import Model
from quantbench.portable.outputs.ctc import transcript_in


def predict(model: Model, *paths: str) -> Iterator[str]:
    """Give each clip's transcript as it was scored: in lower case, and without punctuation."""
    for sample in model.samples(paths):
        scores = model.run(sample)[model.task["output"]]
        yield transcript_in(scores, model.classes, model.task["blank"])


if __name__ == "__main__":
    main(predict, Path(__file__).parent)
