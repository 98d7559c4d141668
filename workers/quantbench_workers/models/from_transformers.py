"""Export a transformers model to ONNX, running none of its own code and opening no pickle."""

import gc
import io
import json
import re
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from quantbench.client.torch_export import export_checked
from quantbench.errors import BadModel
from quantbench.extras import needing
from quantbench.files.archives import Files
from quantbench.inputs.pictures import picture_plan
from quantbench.schema.assets import TOKENIZER, Inspected, ModelSummary
from quantbench.schema.options.preprocessing import Pictures
from quantbench.text import listed
from quantbench_workers.data.formats import pictures
from quantbench_workers.models.companions import (
    CONFIG,
    POOLINGS,
    PROCESSOR,
    SOURCE_FILE,
    refuse_other_files,
    settings_in,
    with_companions,
    without_risky_keys,
)
from quantbench_workers.models.decoders.export import check_export, export_decoder
from quantbench_workers.models.decoders.interface import with_decoder
from quantbench_workers.models.example_inputs import EXPORT_IT, example_inputs
from quantbench_workers.models.from_timm import is_plain_name
from quantbench_workers.models.heads import (
    has_kept_head,
    head_weights,
    is_decoder,
    refuse_other_heads,
    refuse_unused_weights,
)
from quantbench_workers.models.onnx_file import inspect_onnx
from quantbench_workers.process import progress

with needing("hub", "A transformers model"):
    import torch
    import transformers

_DTYPE = "torch_dtype" if transformers.__version__.startswith("4.") else "dtype"  # Gaudi pins 4
_INDEX = "model.safetensors.index.json"
_ONLY_THESE_FILES: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
_BACKBONE_SETTINGS = ("out_indices", "output_stride")


def inspect_transformers(files: Files, filename: str, scratch: Path) -> Inspected[ModelSummary]:
    source = {name: path for name, path in files.items() if SOURCE_FILE.fullmatch(name)}
    folder = _harmless_copy(source, filename, scratch / "source")
    # A sentence model is its encoder and its pooling, whichever class the encoder was saved from.
    is_pooled = "Pooling" in _modules(source)
    if not is_pooled and is_decoder(settings_in(source, CONFIG)):
        return _inspect_decoder(folder, source, filename, scratch)
    if not is_pooled:
        refuse_other_heads(settings_in(source, CONFIG), filename)
    progress.report("Loading the model")
    model, unused = _load(folder, filename, is_pooled=is_pooled)
    has_head = has_kept_head(type(model).__name__)
    if not (has_head or is_pooled):
        refuse_unused_weights(model, unused, filename)
    processor = _processor(model.main_input_name, folder, source, scratch)
    examples, free_axes = example_inputs(model, source, filename)
    if "input_ids" in examples[0] and (tokenizer := _saved_tokenizer(folder, scratch)):
        source[TOKENIZER] = tokenizer
    encoder = _Encoder(model, list(examples[0]), source)
    progress.report("Exporting to ONNX")
    (scratch / "export").mkdir()
    path = export_checked(encoder, examples, scratch / "export" / "model.onnx", free_axes)
    found = with_companions(inspect_onnx(path, filename), source)
    task = "embedding" if encoder.pooling else found.summary.task
    facts = {"kind": "transformers", "task": task or (None if has_head else "other")}
    summary = found.summary.model_copy(update=facts)
    if is_pooled and (head := head_weights(model, unused)):
        note = f"As a sentence model it gives its embedding, and not its head ({listed(head, 2)})."
        summary = summary.model_copy(update={"notes": (note,)})
    if (
        model.main_input_name == "pixel_values"
        and processor
        and not _is_followed(processor, summary)
    ):
        note = f"Its {type(processor).__name__} does more than that: check, or bring arrays."
        summary = summary.model_copy(update={"notes": (note,)})
    return found.model_copy(update={"summary": summary, "companions": source})


def _inspect_decoder(
    folder: Path, source: dict[str, Path], filename: str, scratch: Path
) -> Inspected[ModelSummary]:
    """Every runtime runs its graph, so its source is not kept."""
    progress.report("Loading the model")
    model, _ = _load(folder, filename, is_pooled=False, decodes=True)
    progress.report("Exporting to ONNX")
    (scratch / "export").mkdir()
    exported = export_decoder(model, scratch / "export" / "model.onnx", filename)
    del model
    gc.collect()
    progress.report("Checking the export")
    check_export(exported, filename)
    if TOKENIZER not in source and (tokenizer := _saved_tokenizer(folder, scratch)):
        source[TOKENIZER] = tokenizer
    found = with_companions(inspect_onnx(exported.path, filename), source)
    found = with_decoder(found, source, scratch, exported.context)
    summary = found.summary.model_copy(update={"kind": "transformers"})
    return found.model_copy(update={"summary": summary})


def load_encoder(stored: Path, input_names: list[str], attention: str | None) -> torch.nn.Module:
    """From a folder with the source that was kept beside an export. None: the usual attention."""
    source = {str(x.relative_to(stored)): x for x in stored.rglob("*") if x.is_file()}
    with tempfile.TemporaryDirectory() as scratch:
        folder = _harmless_copy(source, "the model", Path(scratch, "source"))
        model, _ = _load(folder, "the model", attention, is_pooled="Pooling" in _modules(source))
        return _Encoder(model, input_names, source)


def _harmless_copy(source: Files, filename: str, folder: Path) -> Path:
    """A folder of the known kinds of file, with no setting that names other files or code."""
    config = settings_in(source, CONFIG)
    kind = config.get("model_type") if isinstance(config, dict) else None
    if not isinstance(kind, str) or kind not in transformers.CONFIG_MAPPING:
        needs_code = isinstance(config, dict) and "auto_map" in config
        raise BadModel(
            f"'{filename}' needs code of its own (remote code), which is never run."
            if needs_code
            else f"'{filename}' is of no model_type that transformers knows.",
            EXPORT_IT,
        )
    if "quantization_config" in config:
        raise BadModel(f"'{filename}' is quantized already.", "Bring its float version.")
    shards = set(settings_in(source, _INDEX).get("weight_map", {}).values())
    if absent := [str(x) for x in shards if x not in source or not x.endswith(".safetensors")]:
        raise BadModel(
            f"'{filename}' lacks the weights {listed(absent)}.", "Add them as safetensors."
        )
    refuse_other_files(source, TOKENIZER, filename)
    folder.mkdir(parents=True)
    for name, path in source.items():
        if name in (CONFIG, "tokenizer_config.json", "special_tokens_map.json"):
            settings = _with_own_backbone(without_risky_keys(settings_in(source, name)), filename)
            (folder / name).write_text(json.dumps(settings))
        elif "/" not in name:
            (folder / name).symlink_to(path.absolute())
    return folder


def _with_own_backbone(settings: dict[str, Any], filename: str) -> dict[str, Any]:
    """A backbone's name may lead to the hub or to a folder, and timm's arguments to a pickle."""
    settings = {
        key: _with_own_backbone(x, filename)
        if key.endswith("config") and isinstance(x, dict)
        else x
        for key, x in settings.items()
    }
    name = None if settings.get("backbone_config") else settings.get("backbone")
    is_wrapper = settings.get("model_type") == "timm_wrapper"
    if is_wrapper or (name and not is_plain_name(name)):
        raise BadModel(f"'{filename}' names a backbone that is not in its own files.", EXPORT_IT)
    if name and isinstance(stated := settings.pop("backbone_kwargs", None), dict) and stated:
        own = {key: stated[key] for key in _BACKBONE_SETTINGS if key in stated}
        settings["backbone_config"] = {"model_type": "timm_backbone", "backbone": name, **own}
    return settings


def _modules(source: Files) -> dict[str, Any]:
    """Those of a sentence-transformers model, by their class."""
    return {each["type"].rpartition(".")[2]: each for each in settings_in(source, "modules.json")}


def _load(
    folder: Path,
    filename: str,
    attention: str | None = "eager",
    *,
    is_pooled: bool,
    decodes: bool = False,
) -> tuple[Any, list[str]]:
    """Give the model, and the names of the weights that it did not use."""
    try:
        config = transformers.AutoConfig.from_pretrained(folder, **_ONLY_THESE_FILES)
        architecture = (config.architectures or [""])[0]
        has_head = (decodes or has_kept_head(architecture)) and not is_pooled
        if config.is_encoder_decoder and not has_head:
            raise BadModel(
                f"'{filename}' has a decoder that attends to an encoder, which takes two graphs.",
                EXPORT_IT,
            )
        kind: Any = getattr(transformers, architecture) if has_head else transformers.AutoModel
        model, loaded = kind.from_pretrained(
            folder,
            use_safetensors=True,
            **{_DTYPE: torch.float32},
            attn_implementation=attention,
            output_loading_info=True,
            **_ONLY_THESE_FILES,
        )
    except BadModel:
        raise
    except Exception as error:  # transformers' errors share no narrower base class
        cause = str(error).replace(str(folder), filename)
        raise BadModel(f"transformers cannot load '{filename}': {cause:.300}", EXPORT_IT) from error
    # Only training masks parts of a sound with that vector.
    missing = sorted(x for x in loaded["missing_keys"] if not x.endswith("masked_spec_embed"))
    if missing and all(name.startswith("pooler.") for name in missing):
        model.pooler, missing = None, []  # a language model's checkpoint has none
    if missing:
        raise BadModel(
            f"'{filename}' has no weights for {listed(missing)}, which would be random.",
            "Save the trained model again with save_pretrained.",
        )
    model.config.use_cache = False
    return model, list(loaded["unexpected_keys"])


def _saved_tokenizer(folder: Path, scratch: Path) -> Path | None:
    """As one file, which the light tokenizers library reads. Without one, arrays still work."""
    if not any(
        re.match(r"tokenizer\.|vocab|spiece|sentencepiece", x.name) for x in folder.iterdir()
    ):
        return None
    with suppress(Exception):
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder, **_ONLY_THESE_FILES)
        tokenizer.backend_tokenizer.save(str(scratch / TOKENIZER))
        return scratch / TOKENIZER
    return None


def _processor(main_input: str, folder: Path, source: Files, scratch: Path) -> Any:
    """Its settings are put into `source` in full, with those that its class fills in."""
    with suppress(Exception):
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

        load: Any = partial(AutoImageProcessor.from_pretrained, backend="pil")
        if main_input in ("input_values", "input_features"):
            load = transformers.AutoFeatureExtractor.from_pretrained
        processor = load(folder, **_ONLY_THESE_FILES)
        processor.to_json_file(scratch / PROCESSOR)
        source[PROCESSOR] = scratch / PROCESSOR
        return processor
    return None


def _is_followed(processor: Any, summary: ModelSummary) -> bool:
    """Whether our settings make of an image what the processor does."""
    waves = np.sin(np.arange(300)[:, None, None] / 9 + np.arange(400)[:, None] / [7, 11, 13])
    picture, saved = Image.fromarray((127 * waves + 128).astype(np.uint8)), io.BytesIO()
    picture.save(saved, "BMP")
    with suppress(Exception):
        plan = picture_plan(summary, Pictures())
        [ours] = pictures.as_inputs(pictures.framed(saved.getvalue(), plan).image, plan).values()
        theirs = np.asarray(processor(picture)["pixel_values"][0])
        return bool(np.abs(ours - theirs).mean() < 0.05 * theirs.std())
    return False


class _Encoder(torch.nn.Module):
    """Takes its inputs in order. A sentence-transformers model gives its pooled embedding."""

    def __init__(self, model: Any, names: list[str], source: Files) -> None:
        super().__init__()
        self.model, self._names = model, names
        modules = _modules(source)
        self._normalises, self.pooling = "Normalize" in modules, None
        if pooling := modules.get("Pooling"):
            modes = settings_in(source, f"{pooling['path']}/{CONFIG}")
            chosen = [
                POOLINGS.get(key) for key in modes if key.startswith("pooling_mode_") and modes[key]
            ]
            chosen = chosen or [modes.get("pooling_mode")]
            if modules.keys() - {"Transformer", "Pooling", "Normalize"} or chosen not in [
                [x] for x in POOLINGS.values()
            ]:
                raise BadModel(
                    "It pools by more than a mean, a maximum or the first token.", EXPORT_IT
                )
            [self.pooling] = chosen

    def forward(self, *tensors: torch.Tensor) -> dict[str, torch.Tensor]:
        inputs = dict(zip(self._names, tensors, strict=True))
        outputs = self.model(**inputs, return_dict=True)
        if "pred_boxes" in outputs:  # the rest are states, and its layers' earlier guesses
            return {name: outputs[name] for name in ("logits", "pred_boxes")}
        if not self.pooling:
            return {name: each for name, each in outputs.items() if isinstance(each, torch.Tensor)}
        states = outputs.last_hidden_state
        mask = inputs["attention_mask"].unsqueeze(-1).to(states.dtype)
        if self.pooling == "mean":
            pooled = (states * mask).sum(1) / mask.sum(1).clamp(min=1)
        else:
            pooled = (
                states[:, 0]
                if self.pooling == "cls"
                else states.masked_fill(mask == 0, -1e4).amax(1)
            )
        return {"embedding": torch.nn.functional.normalize(pooled) if self._normalises else pooled}
