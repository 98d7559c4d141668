"""Which class loads a transformers checkpoint. A head is kept or refused, and never dropped."""

import re
from collections.abc import Iterable
from typing import Any

from quantbench.errors import BadModel
from quantbench.text import listed

_KEPT = re.compile("Classification|For(QuestionAnswering|ObjectDetection|SemanticSegmentation|CTC)")
_ANY = re.compile("(For|With)[A-Z]|Head")  # as in BertForMaskedLM and GPT2LMHeadModel
_REMEDY = (
    "Heads that classify, answer questions, detect, segment, transcribe by CTC or predict the next "
    "token are supported. "
    "For this one, export the model with quantbench.export_module, and bring that file. To measure "
    "it without its head, save AutoModel.from_pretrained(…) to a folder, and bring that."
)


def has_kept_head(architecture: str) -> bool:
    return bool(_KEPT.search(architecture))


def is_decoder(config: dict[str, Any]) -> bool:
    """Whether it predicts the next token from those before it, and from nothing else."""
    from transformers.models.auto import modeling_auto as names

    kind, stated = config["model_type"], str((config.get("architectures") or [""])[0])
    usual = names.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(kind)
    return bool(usual) and stated == usual and not config.get("is_encoder_decoder")


def refuse_other_heads(config: dict[str, Any], filename: str) -> None:
    import transformers
    from transformers.models.auto import modeling_auto as names

    kind, stated = config["model_type"], str((config.get("architectures") or [""])[0])
    only_decodes = (
        kind in names.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        and kind not in names.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    )
    if not stated and only_decodes:
        raise BadModel(
            f"'{filename}' names no class under 'architectures', and a {kind} usually has a "
            "language-model head.",
            f"Name {names.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[kind]} there, in its config.json, or "
            f"{names.MODEL_MAPPING_NAMES.get(kind)} to measure it without that head.",
        )
    is_bare = stated.endswith("Model") or stated == names.MODEL_MAPPING_NAMES.get(kind)
    has_head = _ANY.search(stated) or (stated and not is_bare and hasattr(transformers, stated))
    if has_head and not has_kept_head(stated) and config.get("is_encoder_decoder"):
        raise BadModel(
            f"'{filename}' is an encoder-decoder ({stated}). It generates with two graphs and a "
            "second cache, for cross-attention, and only models that are a decoder alone are run.",
            "To measure its encoder, export that with quantbench.export_module.",
        )
    if has_head and not has_kept_head(stated):
        head = "language-model head" if re.search("LM|Generation", stated) else "head"
        raise BadModel(f"'{filename}' is a {stated}, whose {head} is not supported.", _REMEDY)


def head_weights(model: Any, unused: Iterable[str]) -> list[str]:
    """Of a model that was loaded with no head."""
    own = {model.base_model_prefix, "pooler", *dict(model.named_children())}
    return sorted(name for name in unused if name.partition(".")[0] not in own)


def refuse_unused_weights(model: Any, unused: Iterable[str], filename: str) -> None:
    """Its settings may have failed to name its head."""
    if head := head_weights(model, unused):
        raise BadModel(
            f"'{filename}' has a head ({listed(head)}) for which its config.json names no known "
            "class under 'architectures'.",
            _REMEDY,
        )
