"""Tiny language models with random weights, and text for them."""

from functools import cache
from pathlib import Path

import numpy as np

from quantbench.planning.request import RunRequest
from quantbench.planning.validation import check_request
from quantbench.schema.assets import Dataset, Model
from quantbench.schema.spec_reader import parse_spec
from quantbench_workers.data.checks.detect import inspect_data
from quantbench_workers.models.check import inspect_model
from tests.builders import Net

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
    model = transformers.AutoModelForCausalLM.from_config(config)
    for vector in (each for each in model.parameters() if each.ndim == 1):  # gains and biases
        vector.data += 0.1 * torch.randn_like(vector)
    model.save_pretrained(folder)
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


@cache
def exported(folder):
    return inspect_model(folder, folder.name, folder.with_name(f"{folder.name}-scratch"))


def request_for(workspace, model, data=None, brought=None, /, **spec):
    """In this process. `model` is a folder, and `brought` has folders or files by variant name."""

    def stored(kind, path, found):
        return kind(
            name=path.name, manifest=found.stored(workspace.store.borrow), summary=found.summary
        )

    brought = brought or {}
    if brought:
        files = ({"name": name, "file": str(path)} for name, path in brought.items())
        spec["variants"] = [*spec.get("variants", []), *files]
    request = RunRequest(
        spec=parse_spec(spec),
        model=stored(Model, model, exported(model)),
        data=data and stored(Dataset, data, inspect_data(data, data.name, workspace.new_folder())),
        brought={name: stored(Model, path, exported(path)) for name, path in brought.items()},
    ).with_defaults()
    check_request(request)
    return request


def torch_logits(folder, ids):
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    with torch.no_grad():
        return model(torch.tensor(ids)).logits.numpy()


def concatenating_decoder(last_only=False):
    """Its cache grows by Concat, as in Optimum's files. A running sum stands for attention."""
    net, width = Net(), 16
    ids = net.input("input_ids", "batch", "sequence", dtype=np.int64)
    states = net.op("Gather", net.random(_SIZES["vocab_size"], width), ids)
    new = net.op("Unsqueeze", states, [1])
    key, value = (
        net.op(
            "Concat", net.input(f"past_key_values.0.{x}", "batch", 1, "past", width), new, axis=2
        )
        for x in ("key", "value")
    )
    sums = net.op("Squeeze", net.op("CumSum", net.op("Add", key, value), np.array(2)), [1])
    start = [-1] if last_only else net.op("Neg", net.op("Shape", ids, start=1))
    seen = net.op("Tanh", net.op("Slice", sums, start, [2**31], [1]))
    model = net.model(net.linear(seen, width, _SIZES["vocab_size"]), key, value)
    names = dict(
        zip(
            (x.name for x in model.graph.output),
            ("logits", "present.0.key", "present.0.value"),
            strict=True,
        )
    )
    for node in model.graph.node:
        node.input[:], node.output[:] = (
            [names.get(x, x) for x in own] for own in (node.input, node.output)
        )
    for output in model.graph.output:
        output.name = names[output.name]
    return model


def save_gguf(folder, path, kind="F32"):
    """The llama in `folder`, with no vocabulary of its own."""
    import gguf
    from safetensors.numpy import load_file

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(64)
    writer.add_embedding_length(64)
    writer.add_feed_forward_length(128)
    writer.add_block_count(2)
    writer.add_head_count(4)
    writer.add_head_count_kv(2)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_vocab_size(_SIZES["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2)
    for name, weight in load_file(Path(folder, "model.safetensors")).items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # it rotates neighbours, not halves
            weight = weight.reshape(-1, 2, 8, 64).swapaxes(1, 2).reshape(-1, 64)
        own = gguf.GGMLQuantizationType[kind if weight.ndim == 2 else "F32"]
        writer.add_tensor(
            names.get_name(name, [".weight"]), gguf.quantize(weight, own), raw_dtype=own
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
