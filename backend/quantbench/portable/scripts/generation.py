"""Text generation."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from quantbench.portable.command import main
from quantbench.portable.inputs.chat import as_chat
from quantbench.portable.inputs.text import tokenizer_in
from quantbench.portable.inputs.tokens import first_token
from quantbench.portable.model import Model
from quantbench.portable.outputs.greedy import greedy


def predict(model: Model, *prompts: str, max_tokens: int = 64, chat: bool = False) -> Iterator[str]:
    """Continue each prompt with the likeliest tokens. With --chat, reply to it as a message."""
    for prompt in prompts:
        ids = _ids_of(model, prompt, chat)
        written = list(islice(greedy(model.call, model.task, ids), max(max_tokens, 0)))
        if model.reading["module"] == "text":
            yield tokenizer_in(model.folder, model.reading).decode(written)
        else:
            yield " ".join(map(str, written))


def _ids_of(model: Model, prompt: str, chat: bool) -> list[int]:
    if model.reading["module"] != "text":
        if not all(each.isdecimal() for each in prompt.split()):
            raise ValueError("This folder has no tokenizer. Give token ids, such as '1 450 4996'.")
        return [int(each) for each in prompt.split()]
    tokenizer = tokenizer_in(model.folder, model.reading)
    text = as_chat(model.folder, prompt) if chat else prompt
    ids: list[int] = tokenizer.encode(text, add_special_tokens=False).ids
    first = None if chat else first_token(tokenizer)  # a template writes its own
    return ids if first is None else [first, *ids]


if __name__ == "__main__":
    main(predict, Path(__file__).parent)
