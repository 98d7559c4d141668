"""Export a transformers decoder as one ONNX graph, with its head and its cache."""

import io
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
import torch
from torch import Tensor

from quantbench.analysis.quality import sqnr_db
from quantbench.errors import BadModel
from quantbench.schema.assets import PAST
from quantbench_workers.arrays import Array
from quantbench_workers.graph.decoders.tighten import tighten_decoder
from quantbench_workers.graph.editing import CONTRIB, name_of, operator, remove
from quantbench_workers.graph.io import save_with_weights_apart
from quantbench_workers.models.decoders.fused_operators import (
    CachedAttention,
    attending_by,
    fused_rotary,
)

_OPSET = 17
_SAME_DB = 60
_PROMPT, _STEPS = 9, 4
_REMEDY = (
    "The Llama, Qwen, Gemma, Phi and GPT-2 families are supported, and others that attend as they "
    "do. Export this one with onnxruntime-genai's builder or Optimum, and bring that folder."
)


class Exported(NamedTuple):
    path: Path
    context: int | None  # the most tokens for which the graph is the model
    ids: Array  # two sequences
    logits: Array  # torch's for them


def export_decoder(model: Any, path: Path, filename: str) -> Exported:
    kinds = set(getattr(model.config, "layer_types", None) or ())
    if others := kinds - {"full_attention", "sliding_attention"}:
        raise BadModel(
            f"'{filename}' has layers of {min(others)}, which keep no such cache.", _REMEDY
        )
    vocabulary = len(model.get_input_embeddings().weight)
    ids = torch.from_numpy(
        np.random.default_rng(0).integers(vocabulary, size=(2, _PROMPT + _STEPS))
    )
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            logits = model.eval()(input_ids=ids, use_cache=False).logits.numpy()
            layers = _attention_layers(model)
            graph = _traced(model, layers)
    except Exception as error:  # the model's own code may raise anything
        gist = str(error).strip().partition("\n")[0].rstrip(".")
        raise BadModel(f"torch cannot export '{filename}': {gist:.300}.", _REMEDY) from error
    _attach_weights(graph, dict(model.state_dict()))
    tighten_decoder(graph)
    graph.graph.outputs[0].shape = ir.Shape(["batch", "sequence", logits.shape[-1]])
    save_with_weights_apart(graph, path, f"{path.name}.data")
    return Exported(path, _context(model.config, layers), ids.numpy(), logits)


def check_export(exported: Exported, filename: str) -> None:
    """Over a prompt and several steps on its cache. Free the torch model first."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.disable_prepacking", "1")  # a copy of all weights
    ids, pieces, start = exported.ids, [], 0
    try:
        session = onnxruntime.InferenceSession(exported.path, options, ["CPUExecutionProvider"])
        past = [each for each in session.get_inputs() if each.name.startswith(PAST)]
        cache = [np.zeros((2, each.shape[1], 0, each.shape[3]), np.float32) for each in past]
        for end in range(_PROMPT, ids.shape[1] + 1):
            feeds = {
                "input_ids": ids[:, start:end],
                "attention_mask": np.ones((2, end), np.int64),
                "position_ids": np.tile(np.arange(start, end), (2, 1)),
            } | {each.name: array for each, array in zip(past, cache, strict=True)}
            logits, *cache = session.run(None, feeds)
            pieces.append(logits)
            start = end
    except Exception as error:  # onnxruntime's errors share no narrower base class
        raise BadModel(
            f"The export of '{filename}' does not run: {error!s:.400}", _REMEDY
        ) from error
    # An offset that all of a token's logits share would hide any error.
    wanted, got = (x - x.mean(-1, keepdims=True) for x in (exported.logits, np.hstack(pieces)))
    closeness = sqnr_db(float(np.square(wanted).sum()), float(np.square(wanted - got).sum()))
    if closeness < _SAME_DB:
        raise BadModel(
            f"The export of '{filename}' matches torch's logits to only {closeness:.0f} dB.",
            _REMEDY,
        )


class _Attention(NamedTuple):
    heads: int  # of the cache
    size: int
    slides: bool


def _attention_layers(model: Any) -> list[_Attention]:
    layers = []

    def note(_: Any, query: Tensor, key: Tensor, *__: Any, **settings: Any) -> tuple[Tensor, None]:
        layers.append(_Attention(key.shape[1], key.shape[3], bool(settings.get("sliding_window"))))
        return query.transpose(1, 2).contiguous(), None

    with attending_by(model, note):
        model(input_ids=torch.zeros((1, 2), dtype=torch.long), use_cache=False)
    if not layers:
        raise TypeError("its attention is of its own, and not transformers' common one")
    return layers


class _WithFlatCache(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.net = model

    def forward(self, ids: Tensor, mask: Tensor, positions: Tensor, *past: Tensor) -> Any:
        attention = CachedAttention(mask, past)
        with attending_by(self.net, attention), fused_rotary(self.net):
            # With a mask, it does not search the positions for packed sequences.
            given = self.net(ids, attention_mask=mask, position_ids=positions, use_cache=False)
        return given.logits, *attention.present


def _traced(model: Any, layers: list[_Attention]) -> ir.Model:
    """Its weights are still inputs, so that the exporter makes no copies of them."""
    cache = {
        f"{number}.{part}": layer
        for number, layer in enumerate(layers)
        for part in ("key", "value")
    }
    ids = torch.zeros((3, 5), dtype=torch.long)
    inputs = {"input_ids": ids, "attention_mask": ids + 1, "position_ids": ids + torch.arange(5)}
    inputs |= {f"{PAST}.{name}": torch.zeros(3, x.heads, 2, x.size) for name, x in cache.items()}
    axes = {name: {0: "batch", 1: "sequence"} for name in inputs}
    axes["attention_mask"] = {0: "batch", 1: "total"}
    axes |= {f"{PAST}.{name}": {0: "batch", 2: "past"} for name in cache}
    for module in model.modules():  # these swap their angles, but only past `_context`
        if getattr(module, "rope_type", None) in ("longrope", "dynamic"):
            module.rope_type = "default"
    file: Any = io.BytesIO()
    # The newer exporter takes ten times as long, and keeps no names of layers.
    torch.onnx.export(
        _WithFlatCache(model).eval(),
        tuple(inputs.values()),
        file,
        export_params=False,
        input_names=list(inputs),
        output_names=["logits", *(f"present.{name}" for name in cache)],
        dynamic_axes=axes,
        opset_version=_OPSET,
        custom_opsets={CONTRIB: 1},
        do_constant_folding=False,
        dynamo=False,
    )
    graph = ir.from_proto(onnx.load_from_string(file.getvalue()))
    for value, layer in zip(graph.graph.outputs[1:], cache.values(), strict=True):
        value.shape = ir.Shape(["batch", layer.heads, "total", layer.size])
    for node in graph.graph:
        node.name = name_of(node).removeprefix("/net")
    return graph


def _attach_weights(model: ir.Model, weights: dict[str, Tensor]) -> None:
    """A table that is also the head is stored once, and transposed as the file loads."""
    graph = model.graph
    for value in [each for each in graph.inputs if name_of(each).startswith("net.")]:
        value.name = name_of(value).removeprefix("net.")
        array, readers = weights[value.name].numpy(), value.consumers()
        if len(readers) == 1 and operator(readers[0]) == "Transpose" and array.ndim == 2:
            array = array.T
            readers[0].outputs[0].replace_all_uses_with(value)
            remove(readers[0])
        graph.inputs.remove(value)
        late: Callable[[], Any] = partial(_contiguous, array)
        value.shape, dtype = ir.Shape(array.shape), ir.DataType.from_numpy(array.dtype)
        value.const_value = ir.LazyTensor(late, dtype, value.shape.copy(), name=value.name)
        graph.register_initializer(value)


def _contiguous(array: Array) -> ir.TensorProtocol:
    return ir.Tensor(np.ascontiguousarray(array))


def _context(config: Any, layers: list[_Attention]) -> int | None:
    """Past a length at which the model changes its ways, the trace no longer holds."""
    rope = getattr(config, "rope_parameters", None) or {}
    limits = [getattr(config, "max_position_embeddings", None)]
    if rope.get("rope_type") == "longrope":
        limits.append(rope.get("original_max_position_embeddings"))
    may_slide = "sliding_attention" in (
        getattr(config, "layer_types", None) or ["sliding_attention"]
    )
    if may_slide and not any(layer.slides for layer in layers):
        limits.append(getattr(config, "sliding_window", None))
    return min(filter(None, limits), default=None)
