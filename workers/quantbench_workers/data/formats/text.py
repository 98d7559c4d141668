"""A data set as one stream of a language model's tokens, read a piece at a time."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from quantbench.errors import BadData
from quantbench.extras import needing
from quantbench.inputs.plan import TextPlan
from quantbench_workers.arrays import Array

_PIECE = 2**15  # characters
# Before a space between two words, where no tokenizer joins anything.
_LAST_GAP = re.compile(r".*\w(?= \w)", re.DOTALL)
_ROLES = {"human": "user", "gpt": "assistant"}  # as ShareGPT names them


def whole_tokenizer(path: Path) -> Any:
    with needing("hub", "Text"):
        from tokenizers import Tokenizer
    tokenizer = Tokenizer.from_file(str(path))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def token_ids(pieces: Iterator[str], tokenizer: Any) -> Iterator[Array]:
    held = ""
    for piece in pieces:
        held += piece
        while len(held) > _PIECE:
            gap = _LAST_GAP.match(held, 0, _PIECE)
            end = gap.end() if gap else _PIECE
            yield np.array(tokenizer.encode(held[:end], add_special_tokens=False).ids)
            held = held[end:]
    yield np.array(tokenizer.encode(held, add_special_tokens=False).ids)


def pieces_of_file(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8") as file:
        yield from iter(lambda: file.read(_PIECE), "")


def pieces_of_table(path: Path, plan: TextPlan, chat: Path | None) -> Iterator[str]:
    write = _chat_writer(chat) if plan.messages and chat else None
    with path.open() as file:
        for line, cells in map(json.loads, file):
            if write:
                turns = ((cells[role], cells[content]) for role, content in plan.messages)
                yield write(line, [{"role": _ROLES.get(x, x), "content": y} for x, y in turns if x])
            elif plan.column is not None and cells[plan.column]:
                yield cells[plan.column] + "\n\n"


def _chat_writer(path: Path) -> Callable[[int, list[dict[str, str]]], str]:
    with needing("hub", "A chat template"):
        from transformers.utils.chat_template_utils import render_jinja_template  # in a sandbox
    chat = json.loads(path.read_bytes())

    def write(line: int, messages: list[dict[str, str]]) -> str:
        try:
            rendered: Any = render_jinja_template(
                [messages], chat_template=chat["template"], **chat["tokens"]
            )
        except Exception as error:  # a template may raise anything
            raise BadData(
                f"The model's chat template refuses the messages of line {line}: {error!s:.200}",
                "Correct their roles and their order, or bring plain text.",
            ) from error
        return str(rendered[0][0])

    return write
