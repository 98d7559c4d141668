"""Which class loads a transformers checkpoint. A head is kept or refused, and never dropped."""

import re
from collections.abc import Iterable
from typing import Any

from quantbench.errors import BadModel
from quantbench.text import listed

_KEPT = re.compile("Classification|ForQuestionAnswering")
_ANY = re.compile("(For|With)[A-Z]|Head")  # as in BertForMaskedLM and GPT2LMHeadModel
_REMEDY = (
    "Heads that classify or that answer questions are supported. For this one, export the model "
    "with quantbench.export_module, and bring that file. To measure it without its head, save "
    "AutoModel.from_pretrained(…) to a folder, and bring that."
)


def has_kept_head(architecture: str) -> bool:
    return bool(_KEPT.search(architecture))


def refuse_other_heads(architecture: str, filename: str) -> None:
    if _ANY.search(architecture) and not has_kept_head(architecture):
        is_for_language = re.search("LM|Generation", architecture)
        head = "language-model head" if is_for_language else "head"
        raise BadModel(f"'{filename}' is a {architecture}, whose {head} is not supported.", _REMEDY)


def refuse_unused_weights(model: Any, unused: Iterable[str], filename: str) -> None:
    """Of a model that was loaded with no head: its settings may have failed to name one."""
    own = {model.base_model_prefix, "pooler", *dict(model.named_children())}
    if head := sorted(name for name in unused if name.partition(".")[0] not in own):
        raise BadModel(
            f"'{filename}' has a head ({listed(head)}) for which its config.json names no known "
            "class under 'architectures'.",
            _REMEDY,
        )
