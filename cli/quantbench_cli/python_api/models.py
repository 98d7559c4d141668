"""A model that is a path, a hub name or an object, as a path that `quantbench run` would take."""

import copy
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from quantbench.errors import BadModel
from quantbench.schema.options.hub import HubReference, is_on_hub
from quantbench_cli.options import existing
from quantbench_cli.python_api.values import is_a

_A_FILE = re.compile(r".*\.(onnx|zip|tar|t?gz|gguf|safetensors|pth?|bin|ckpt)", re.IGNORECASE)
_LARGEST_PROTOBUF = 2**31 - 1
_COMPANIONS = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.json", "vocab.txt", "merges.txt", "tokenizer.model", "spiece.model"),
    *("chat_template.jinja", "preprocessor_config.json"),
)


def unwrapped(model: Any) -> Any:
    """Without what only says where or how torch runs it."""
    if is_a(model, "torch.nn", "DataParallel") or is_a(
        model, "torch.nn.parallel", "DistributedDataParallel"
    ):
        return unwrapped(model.module)
    return unwrapped(model._orig_mod) if is_a(model, "torch._dynamo", "OptimizedModule") else model


def needs_tracing(model: Any) -> bool:
    """Whether only its own code says what it computes."""
    return is_a(model, "torch.nn", "Module") and not (
        _is_as_configured(model) or is_a(model, "sentence_transformers", "SentenceTransformer")
    )


def notes_on(model: Any) -> list[str]:
    weights = model.parameters() if is_a(model, "torch.nn", "Module") else ()
    own = {str(x.dtype).removeprefix("torch.") for x in weights if x.is_floating_point()}
    others = " and ".join(sorted(own - {"float32"}))
    return [f"The module has weights in {others}. fp32 is a copy in float32."] if others else []


def path_of(model: Any, scratch: Path) -> Path:
    """An object is saved in a folder that is named after it, since a run takes that name."""
    if isinstance(model, str | os.PathLike):
        return Path(f"hf:{model}") if _is_hub_name(model) else existing(Path(model).expanduser())
    if is_a(model, "transformers.pipelines", "Pipeline"):
        parts = (
            getattr(model, x, None) for x in ("tokenizer", "image_processor", "feature_extractor")
        )
        model = model.model, *(each for each in parts if each is not None)
    first, *companions = model if isinstance(model, tuple) and model else [model]
    if all(hasattr(each, "save_pretrained") for each in (first, *companions)):
        return _save_pretrained(first, companions, scratch)
    (folder := scratch / "model").mkdir()
    _save_onnx(model, folder / "model.onnx")
    return folder / "model.onnx"


def _is_hub_name(model: str | os.PathLike[str]) -> bool:
    """Without hf: before it. What looks like a path is one, even if it is misspelt."""
    path = Path(model)
    if not isinstance(model, str) or is_on_hub(model) or _A_FILE.fullmatch(model):
        return False
    with suppress(BadModel):
        HubReference.parse(model)
        return not Path(path.parts[0]).exists()
    return False


def _save_onnx(model: Any, path: Path) -> None:
    if isinstance(model, bytes):
        path.write_bytes(model)
    elif is_a(model, "onnx_ir", "Model"):
        import onnx_ir

        onnx_ir.save(model, path, external_data="model.onnx.data")
    elif is_a(model, "onnx", "ModelProto"):
        import onnx

        if sum(each.ByteSize() for each in model.graph.initializer) < _LARGEST_PROTOBUF // 2:
            path.write_bytes(model.SerializeToString())
        else:  # a copy, since saving takes the weights out of it
            onnx.save(copy.deepcopy(model), path, save_as_external_data=True, location="weights")
    else:
        raise BadModel(
            f"The model is a {type(model).__name__}, which cannot be measured.",
            "Give a path, a name on the hub, an ONNX model or a torch module.",
        )


def _is_as_configured(model: Any) -> bool:
    """Whether transformers would build these very layers from the model's configuration."""
    if not type(model).__module__.startswith("transformers.models."):
        return False
    import torch

    def layers(module: torch.nn.Module) -> object:
        has_own_code = any(
            each._forward_hooks or each._forward_pre_hooks or "forward" in vars(each)
            for each in module.modules()
        )
        shapes = {name: each.shape for name, each in module.state_dict().items()}
        return {name: type(each) for name, each in module.named_modules()}, shapes, has_own_code

    with torch.random.fork_rng(devices=[]), torch.device("meta"):
        return layers(type(model)(copy.deepcopy(model.config))) == layers(model)


def _save_pretrained(model: Any, companions: list[Any], scratch: Path) -> Path:
    """Without a tokenizer or processor, those of the place that it was loaded from are taken."""
    if needs_tracing(model):
        raise BadModel(
            f"This {type(model).__name__} has layers or code that its configuration does not "
            "describe, so it cannot be saved with its tokenizer or processor.",
            "Give the model alone, and the data as its input tensors.",
        )
    origin = str(getattr(model, "name_or_path", "") or "")
    folder = scratch / (Path(origin).name.strip(".") or type(model).__name__)
    settings = (
        vars(model.config) if is_a(model, "torch.nn", "Module") and hasattr(model, "config") else {}
    )
    before = dict(settings)
    try:
        for each in (model, *companions):
            each.save_pretrained(folder)
    except Exception as error:  # its errors share no narrower base class
        raise BadModel(
            f"Its save_pretrained raised {error!r:.300}.", "Save it yourself, and give the folder."
        ) from error
    finally:  # saving notes the class and the type of its weights there
        settings.update(before)
    for name in _COMPANIONS if origin and not companions else ():
        if (file := _companion(origin, name)) and not (folder / name).exists():
            shutil.copyfile(file, folder / name)
    return folder


def _companion(origin: str, name: str) -> Path | None:
    """In that folder, or in the hub's cache. Nothing is downloaded."""
    from huggingface_hub import try_to_load_from_cache

    if Path(origin).is_dir():
        return file if (file := Path(origin, name)).is_file() else None
    with suppress(ValueError):  # a folder that is gone
        if isinstance(cached := try_to_load_from_cache(origin, name), str):
            return Path(cached)
    return None
