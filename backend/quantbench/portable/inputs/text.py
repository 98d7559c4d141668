"""A text, or a pair of texts, as a model's input."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from quantbench.portable.inputs.tokens import limit, token_inputs
from quantbench.portable.types import Settings, Tensors


def read(folder: Path, settings: Settings, texts: Sequence[str]) -> Iterator[Tensors]:
    """Each text is a sample, unless the model was scored on pairs."""
    tokenizer = tokenizer_in(folder, settings)
    if not settings["pair"]:
        yield from (token_inputs(tokenizer.encode(text)) for text in texts)
    elif len(texts) % 2:
        raise ValueError("This model takes pairs of texts. Give both, each in quotes.")
    else:
        pairs = zip(texts[::2], texts[1::2], strict=True)
        yield from (token_inputs(tokenizer.encode(*pair)) for pair in pairs)


def tokenizer_in(folder: Path, settings: Settings) -> Any:
    return _opened(folder / "tokenizer.json", settings["max_length"], settings["pad_id"])


@cache
def _opened(path: Path, max_length: int | None, pad_id: int | None) -> Any:
    tokenizer = Tokenizer.from_file(str(path))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    if max_length:
        limit(tokenizer, max_length, pad_id)
    return tokenizer
