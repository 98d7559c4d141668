"""A language model's settings: for predict.py, and for onnxruntime-genai."""

from typing import Any

from quantbench.bundle.choice import Choice
from quantbench.bundle.runtimes import optimization_level, providers, session_entries
from quantbench.schema.assets import PAST, Decoder, TensorInfo

_GENAI_INPUTS = ("input_ids", "attention_mask", "position_ids")
_USUAL_CONTEXT = 2048  # onnxruntime-genai needs one, even where the model states none


def generation_settings(choice: Choice, context: int | None) -> dict[str, Any]:
    """`context` is the runtime's own limit, if it has one."""
    inputs = {x.name: x.dtype for x in choice.summary.inputs if not x.name.startswith(PAST)}
    if choice.file.endswith(".gguf"):
        inputs, cache = {"input_ids": "int64", "position_ids": "int64"}, {}
    else:
        cache = {x.name: {"shape": _empty(x, choice), "dtype": x.dtype} for x in _past(choice)}
    return {
        "module": "generation",
        "context": context or _decoder(choice).context,
        "end_tokens": _end_tokens(choice),
        "inputs": inputs,
        "cache": cache,
    }


def genai_config(choice: Choice, file: str) -> dict[str, Any] | None:
    """None for a file that onnxruntime-genai cannot feed. Its type 'decoder' suits any other."""
    decoder, past = _decoder(choice), _past(choice)
    others = {each.name for each in choice.summary.inputs} - {each.name for each in past}
    sizes = {_empty(each, choice) for each in past}
    usual = {f"{PAST}.{x}.{y}" for x in range(len(past) // 2) for y in ("key", "value")}
    is_usual = {each.name for each in past} == usual and len(sizes) == 1
    if not (is_usual and decoder.vocabulary and others.issubset(_GENAI_INPUTS)):
        return None
    [(_, heads, _, head_size)], ends = sizes, _end_tokens(choice)
    on_onnxruntime, context = choice.timed.runtime.startswith("onnxruntime"), decoder.context
    cuda = providers(choice.target, choice.timed).get("CUDAExecutionProvider")
    return {
        "model": {
            "type": "decoder",
            "vocab_size": decoder.vocabulary,
            "context_length": context or _USUAL_CONTEXT,
            "eos_token_id": ends or [0],
            "pad_token_id": (ends or [0])[0],
            "decoder": {
                "filename": file,
                "num_hidden_layers": len(past) // 2,
                "num_key_value_heads": heads,
                "head_size": head_size,
                "inputs": {name: name for name in _GENAI_INPUTS if name in others}
                | {f"past_{part}_names": f"{PAST}.%d.{part}" for part in ("key", "value")},
                "outputs": {"logits": "logits"}
                | {f"present_{part}_names": f"present.%d.{part}" for part in ("key", "value")},
                "session_options": {
                    "intra_op_num_threads": choice.timed.threads or 0,
                    "graph_optimization_level": optimization_level(choice.target),
                    "provider_options": [{"cuda": cuda}] if cuda else [],
                    **session_entries(choice.target),
                },
            },
        },
        "search": {
            "do_sample": False,
            "max_length": context or _USUAL_CONTEXT,
            "past_present_share_buffer": on_onnxruntime
            and choice.timed.observed.get("cache") == "in place",
        },
    }


def _decoder(choice: Choice) -> Decoder:
    """What a file made elsewhere does not say is the model's."""
    model = choice.result.model.decoder or Decoder(vocabulary=None)
    own = choice.summary.decoder or model
    return model.model_copy(update={name: value for name, value in own if value})


def _past(choice: Choice) -> list[TensorInfo]:
    return [each for each in choice.summary.inputs if each.name.startswith(PAST)]


def _empty(past: TensorInfo, choice: Choice) -> tuple[int | None, ...]:
    (_, heads, _, size), decoder = past.shape or (), _decoder(choice)
    heads = heads if isinstance(heads, int) else decoder.heads
    return 1, heads, 0, size if isinstance(size, int) else decoder.head_size


def _end_tokens(choice: Choice) -> list[int]:
    """A model that was uploaded under an earlier release has none, and ends at any special one."""
    tokenizing = choice.result.model.tokenizing
    return list(_decoder(choice).end_tokens or (tokenizing.special_ids if tokenizing else ()))
