"""Check a diffusers pipeline, running none of its own code and opening no pickle."""

import inspect
import json
import math
import re
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import Any

from quantbench.errors import BadModel
from quantbench.extras import needing
from quantbench.files.archives import Files
from quantbench.files.kinds import TO_SAFETENSORS
from quantbench.schema.assets import TOKENIZER, Inspected, ModelSummary, TensorInfo
from quantbench.text import listed
from quantbench_workers.models.companions import refuse_other_files, settings_in, without_risky_keys

INDEX = "model_index.json"
PROMPT, SEED, IMAGES = "prompt", "seed", "images"

# In a part's folder: settings, vocabularies and safetensors, less copies such as model.fp16.….
_PART_FILE = re.compile(
    r"\w+/(?!adapter_)([\w-]+\.(json|txt|model|safetensors)|[\w-]+\.safetensors\.index\.json)"
)
_SETTINGS = ("config.json", "tokenizer_config.json", "special_tokens_map.json")
_CALL_TAKES = {"prompt", "num_images_per_prompt", "num_inference_steps", "generator"}
_RENAMED = {"CLIPFeatureExtractor": "CLIPImageProcessor"}  # as diffusers reads older pipelines
_NO_CODE = "Only the models, schedulers and tokenizers of diffusers and transformers are loaded."


def pipeline_files(names: Collection[str]) -> list[str]:
    return [INDEX, *filter(_PART_FILE.fullmatch, names)]


def class_of(index: Path) -> str:
    return str(json.loads(index.read_bytes())["_class_name"])


def inspect_pipeline(files: Files, filename: str, scratch: Path) -> Inspected[ModelSummary]:
    index = settings_in(files, INDEX)
    kept = {name: files[name] for name in pipeline_files(files)}
    try:
        parts = _checked_parts(index, filename)
        kept = {x: path for x, path in kept.items() if x == INDEX or x.split("/")[0] in parts}
        for part, kind in parts.items():
            _check_weights(part, kind, kept, filename)
        for name in kept:
            if name.endswith(f"/{TOKENIZER}"):
                refuse_other_files(kept, name, filename)
            elif PurePosixPath(name).name in _SETTINGS:
                kept[name] = _harmless(name, kept, filename, scratch)
    except (AttributeError, TypeError, ValueError) as error:
        raise BadModel(
            f"The settings of '{filename}' cannot be read: {error!r:.200}.",
            "Save it again with save_pretrained.",
        ) from error
    summary = ModelSummary(
        kind="diffusers",
        inputs=(
            TensorInfo(name=PROMPT, dtype="str", shape=("batch",)),
            TensorInfo(name=SEED, dtype="int64", shape=("batch",)),
        ),
        outputs=(TensorInfo(name=IMAGES, dtype="float32", shape=("batch", "height", "width", 3)),),
        opset=0,
        operators={kind.__name__: [*parts.values()].count(kind) for kind in parts.values()},
        parameters=sum(
            _parameters(x, path) for x, path in kept.items() if x.endswith("safetensors")
        ),
        size_bytes=sum(path.stat().st_size for path in kept.values()),
        task="other",
    )
    return Inspected[ModelSummary](entry=INDEX, files=kept, summary=summary)


def _checked_parts(index: dict[str, Any], filename: str) -> dict[str, type]:
    """diffusers would import whatever module the index names, so each is looked up here first."""
    with needing("diffusers", "A diffusers pipeline"):
        import diffusers
        import transformers

    name = index.get("_class_name")
    pipeline = getattr(diffusers, name, None) if isinstance(name, str) else None
    if not (isinstance(pipeline, type) and issubclass(pipeline, diffusers.DiffusionPipeline)):
        raise BadModel(f"'{filename}' is of a class that diffusers lacks: {name!s:.80}.", _NO_CODE)
    takes = inspect.signature(pipeline.__call__).parameters
    if not takes.keys() >= _CALL_TAKES or "image" in takes:
        raise BadModel(
            f"'{filename}' is a {name}, which does not make images from prompts alone.",
            "Bring a text-to-image pipeline.",
        )
    libraries = {
        "diffusers": diffusers,
        "transformers": transformers,
        "stable_diffusion": diffusers.pipelines.stable_diffusion,  # has the safety checker
    }
    # Not processors or pipelines, whose settings can name further models to load.
    plain = (
        diffusers.ModelMixin,
        diffusers.SchedulerMixin,
        transformers.PreTrainedModel,
        transformers.PreTrainedTokenizerBase,
        transformers.ImageProcessingMixin,
    )
    parts = {}
    for part, named in index.items():
        if isinstance(named, list) and not part.startswith("_") and named != [None, None]:
            library, kind = named
            found = getattr(libraries.get(library), _RENAMED.get(kind) or kind, None)
            if not (isinstance(found, type) and issubclass(found, plain) and part.isidentifier()):
                raise BadModel(f"The {part:.40} of '{filename}' needs code of its own.", _NO_CODE)
            parts[part] = found
    return parts


def _check_weights(part: str, kind: type, kept: Files, filename: str) -> None:
    own = {name.partition("/")[2] for name in kept if name.startswith(f"{part}/")}
    has_weights = hasattr(kind, "state_dict")
    if has_weights and not any(name.endswith(".safetensors") for name in own):
        raise BadModel(
            f"'{filename}' has no float32 safetensors in {part}/. A pickle can run code, and so "
            "is never opened.",
            TO_SAFETENSORS,
        )
    if not own:
        raise BadModel(f"'{filename}' lacks its folder {part}/.", "Bring the whole pipeline.")
    for index in (name for name in own if name.endswith(".index.json")):
        shards = set(settings_in(kept, f"{part}/{index}").get("weight_map", {}).values())
        if absent := [str(x) for x in shards if x not in own or not x.endswith(".safetensors")]:
            raise BadModel(f"'{filename}' lacks the weights {listed(absent)}.", "Add them.")


def _harmless(name: str, files: Files, filename: str, scratch: Path) -> Path:
    settings = settings_in(files, name)
    if "quantization_config" in settings:
        raise BadModel(f"'{filename}' is quantized already.", "Bring its float version.")
    copy = scratch / "harmless" / name
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.write_text(json.dumps(without_risky_keys(settings)))
    return copy


def _parameters(name: str, path: Path) -> int:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "np") as file:
            return sum(math.prod(file.get_slice(key).get_shape()) for key in file.keys())  # noqa: SIM118
    except SafetensorError as error:
        raise BadModel(f"{name} is damaged: {error}.", "Copy it again.") from error
