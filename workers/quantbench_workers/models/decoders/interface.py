"""Recognise a language model's graph by its inputs, and read what the files beside it add."""

import hashlib
import json
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from quantbench.files.archives import Files
from quantbench.schema.assets import (
    CHAT,
    CHAT_TEMPLATE,
    PAST,
    TOKENIZER,
    TOKENIZER_CONFIG,
    Decoder,
    Inspected,
    ModelSummary,
)
from quantbench.text import decode
from quantbench_workers.models.companions import CONFIG, settings_in

_OTHER_INPUTS = {
    "input_ids",
    "attention_mask",
    "position_ids",
    "use_cache_branch",
    "num_logits_to_keep",
}
# Converters respell the special tokens and single bytes, which come first.
_TOKENS_COMPARED = slice(300, 1300)


def with_decoder(
    found: Inspected[ModelSummary], files: Files, scratch: Path, context: int | None = None
) -> Inspected[ModelSummary]:
    """Unchanged, unless it takes token ids and a cache, and gives logits and the next cache."""
    summary = found.summary
    past = [each for each in summary.inputs if each.name.startswith(PAST)]
    others = {each.name for each in summary.inputs} - {each.name for each in past}
    outputs = {each.name: each for each in summary.outputs}
    wanted = {"logits", *(each.name.replace(PAST, "present") for each in past)}
    is_cache = past and all(len(each.shape or ()) == 4 for each in past)
    if not (is_cache and {"input_ids"} <= others <= _OTHER_INPUTS and wanted <= outputs.keys()):
        return found
    config = settings_in(files, CONFIG)
    genai = settings_in(files, "genai_config.json").get("model", {})
    _, heads, _, size = past[0].shape or ()
    companions, chat = dict(found.companions), _chat_settings(files)
    # As they came, for onnxruntime-genai to read in a bundle.
    companions |= {name: files[name] for name in (TOKENIZER_CONFIG, CHAT_TEMPLATE) if name in files}
    if chat:
        companions[CHAT] = scratch / CHAT
        companions[CHAT].write_text(json.dumps(chat))
    decoder = Decoder(
        vocabulary=_first_number((outputs["logits"].shape or [None])[-1], config.get("vocab_size")),
        context=_first_number(
            context,
            genai.get("context_length"),
            *map(config.get, ("max_position_embeddings", "n_positions")),
        ),
        heads=_first_number(heads, config.get("num_key_value_heads")),
        head_size=_first_number(
            size, genai.get("decoder", {}).get("head_size"), config.get("head_dim")
        ),
        has_chat_template=bool(chat),
        vocabulary_digest=_digest_of_tokenizer(files),
        end_tokens=_end_tokens(settings_in(files, "generation_config.json"), config, genai),
    )
    summary = summary.model_copy(update={"decoder": decoder})
    return found.model_copy(update={"summary": summary, "companions": companions})


def vocabulary_digest(tokens: Iterable[str]) -> str | None:
    """Of the tokens in the order of their numbers."""
    some = list(islice(tokens, _TOKENS_COMPARED.start, _TOKENS_COMPARED.stop))
    letters = ("".join(filter(str.isalnum, token)) for token in some)  # spaces are respelled too
    return hashlib.sha256(ascii(list(letters)).encode()).hexdigest()[:16] if some else None


def _digest_of_tokenizer(files: Files) -> str | None:
    numbers = settings_in(files, TOKENIZER).get("model", {}).get("vocab")
    is_usual = isinstance(numbers, dict) and len(numbers) >= _TOKENS_COMPARED.stop
    return vocabulary_digest(sorted(numbers, key=numbers.get)) if is_usual else None


def _chat_settings(files: Files) -> dict[str, Any]:
    settings = settings_in(files, TOKENIZER_CONFIG)
    template = settings.get("chat_template")
    if CHAT_TEMPLATE in files:
        template = decode(files[CHAT_TEMPLATE].read_bytes())
    if isinstance(template, list):
        template = next((x.get("template") for x in template if x.get("name") == "default"), None)
    tokens = {
        name: token.get("content") if isinstance(token, dict) else token
        for name, token in settings.items()
        if name.endswith("_token") and isinstance(token, dict | str)
    }
    return {"template": template, "tokens": tokens} if isinstance(template, str) else {}


def _end_tokens(*settings: object) -> tuple[int, ...]:
    stated = (each.get("eos_token_id") for each in settings if isinstance(each, dict))
    numbers = (x for each in stated for x in (each if isinstance(each, list) else [each]))
    return tuple(dict.fromkeys(each for each in numbers if isinstance(each, int)))


def _first_number(*candidates: object) -> int | None:
    return next((each for each in candidates if isinstance(each, int) and each > 0), None)
