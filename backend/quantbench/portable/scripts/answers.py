"""Extractive question answering."""

from collections.abc import Iterator
from pathlib import Path

from quantbench.portable.command import main
from quantbench.portable.inputs.text import tokenizer_in
from quantbench.portable.inputs.tokens import token_inputs
from quantbench.portable.model import Model
from quantbench.portable.outputs.answers import best_span, windows_of
from quantbench.portable.types import Settings


def predict(model: Model, *texts: str) -> Iterator[Settings]:
    """Given a question and a passage, give the span that answers it. It is empty if none does."""
    if len(texts) != 2:
        raise ValueError("Give the question, and then the passage. Put each in quotes.")
    (question, passage), task = texts, model.task
    tokenizer = tokenizer_in(model.folder, model.reading)
    windows = windows_of(tokenizer, question, passage, model.reading["max_length"])
    calls = [model.run(token_inputs(window)) for window in windows]
    start, end = best_span(windows, calls, task["outputs"], may_abstain=task["may_abstain"])
    yield {"answer": passage[start:end].strip(), "start": start, "end": end}


if __name__ == "__main__":
    main(predict, Path(__file__).parent)
