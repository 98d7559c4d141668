"""Tiny language models with random weights, and text for them."""

import numpy as np

WORDS = [f"w{number}" for number in range(93)]
SPECIAL = ["<unk>", "<s>", "</s>"]
TEMPLATE = "{% for m in messages %}{{ m.role }} {{ m.content }} {{ eos_token }} {% endfor %}"
_SIZES = {
    "vocab_size": len(SPECIAL + WORDS),
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 64,
    "initializer_range": 0.1,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
_GROUPED = {"num_key_value_heads": 2}
# A window of 6 is shorter than the export's own check, which so proves that it slides.
FAMILIES = {
    "llama": _GROUPED | {"tie_word_embeddings": True},
    "qwen2": _GROUPED,
    "qwen3": _GROUPED | {"head_dim": 32},
    "gemma2": _GROUPED | {"head_dim": 16, "sliding_window": 6, "attn_logit_softcapping": 2.0},
    "gemma3_text": _GROUPED | {"head_dim": 16, "sliding_window": 6},
    "phi": {"partial_rotary_factor": 0.5},
    "phi3": _GROUPED,
    "gpt2": {},
}


def save_decoder(folder, family="llama", **settings):
    import torch
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        family, **_SIZES | FAMILIES.get(family, {}) | settings
    )
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    numbers = {token: number for number, token in enumerate(SPECIAL + WORDS)}
    tokenizer = Tokenizer(models.WordLevel(numbers, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    wrapped = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="</s>", chat_template=TEMPLATE
    )
    wrapped.save_pretrained(folder)
    return folder


def prose(words, seed=0):
    """Lines of different lengths."""
    rng = np.random.default_rng(seed)
    return "".join(word + rng.choice([" "] * 9 + ["\n"]) for word in rng.choice(WORDS, words))
