"""What the files beside a model say: its task, class names, tokenizer and preprocessing."""

import json
import re
from typing import Any

from quantbench.errors import BadModel
from quantbench.files.archives import Files
from quantbench.schema.assets import TOKENIZER, Inspected, Listening, ModelSummary, Task, Tokenizing
from quantbench.schema.options.metrics import DecodedTask, Pooling
from quantbench.schema.options.preprocessing import ImageProcessor, Sound

CONFIG = "config.json"
PROCESSOR = "preprocessor_config.json"
_RISKY = re.compile(
    r".*_files?|auto_map|transformers_weights|.*_implementation|vocab|merges|init_inputs"
)
_USUAL_MAX_LENGTH = 512
_NO_LIMIT = 100_000  # a tokenizer without one states a huge number
_INTERPOLATIONS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}  # Pillow's numbers
_CONVNEXT_STRETCHES_FROM = 384
_HEADS: dict[str, DecodedTask] = {
    "ObjectDetection": "detection",
    "SemanticSegmentation": "segmentation",
    "CTC": "speech",
}
POOLINGS: dict[str, Pooling] = {
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
}


def settings_in(files: Files, name: str) -> Any:
    """The content of a JSON file, or {} if there is no such file."""
    try:
        return json.loads(files[name].read_bytes()) if name in files else {}
    except (ValueError, RecursionError) as error:
        raise BadModel(f"The model's {name} is not JSON: {error}.", "Copy it again.") from error


def without_risky_keys(settings: dict[str, Any]) -> dict[str, Any]:
    """Those that could have a library open another file, or fetch code."""
    return {key: value for key, value in settings.items() if not _RISKY.fullmatch(key)}


def refuse_other_files(files: Files, tokenizer: str, filename: str) -> None:
    tokens = settings_in(files, tokenizer).get("model", {})
    if any(isinstance(tokens.get(key), str) for key in ("vocab", "merges")):
        raise BadModel(f"The {tokenizer} of '{filename}' names another file.", "Save it again.")


def with_companions(found: Inspected[ModelSummary], files: Files) -> Inspected[ModelSummary]:
    try:
        # Any program may have left a config.json there.
        is_ours = CONFIG in files and re.search(
            b'"model_type"|"id2label"', files[CONFIG].read_bytes()
        )
        config = settings_in(files, CONFIG) if is_ours else {}
        architecture = (config.get("architectures") or [""])[0]
        task, head = _task(architecture, config), _HEADS.get(architecture.rpartition("For")[2])
        names = _class_names(config.get("id2label") or {}) if task == "classes" or head else ()
        sound, pooling = sound_of(files), settings_in(files, f"1_Pooling/{CONFIG}")
        if sound and (head == "speech" or not config):
            head, names = head or ("speech" if _letters(files) else None), _letters(files)
            sound = sound.model_copy(update={"blank": config.get("pad_token_id")})
        facts = {
            "task": task,
            "head": head,
            "classes": names or found.summary.classes,
            "longest_side": longest_side_of(files),
            "sound": sound,
            "pooling": next((POOLINGS[key] for key in POOLINGS if pooling.get(key)), None),
            "first_label": int(bool(settings_in(files, PROCESSOR).get("do_reduce_labels"))),
            "pictures": pictures_of(files),
            "tokenizing": _tokenizing(files, config) if TOKENIZER in files else None,
        }
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise BadModel(
            f"The settings beside the model cannot be read: {error!r:.200}.",
            "Save them again with save_pretrained, or bring the ONNX file alone.",
        ) from error
    companions = {TOKENIZER: files[TOKENIZER]} if TOKENIZER in files else {}
    summary = found.summary.model_copy(update=facts)
    return found.model_copy(update={"summary": summary, "companions": companions})


def _task(architecture: str, config: dict[str, Any]) -> Task | None:
    if architecture.endswith("ForQuestionAnswering"):
        return "other"
    if "Classification" not in architecture:
        return None
    kind = config.get("problem_type")
    if kind == "regression":
        return "regression"
    if kind == "multi_label_classification":
        return "other"
    return None if len(config.get("id2label") or "..") == 1 else "classes"


def _class_names(by_number: dict[str, str]) -> tuple[str, ...]:
    return tuple(str(by_number.get(str(number), number)) for number in range(len(by_number)))


def _letters(files: Files) -> tuple[str, ...]:
    """Of a CTC model. One with a vocabulary for each language names its own."""
    tokenizer, numbers = (
        settings_in(files, "tokenizer_config.json"),
        settings_in(files, "vocab.json"),
    )
    if language := tokenizer.get("target_lang"):
        numbers = numbers.get(language, numbers)
    between_words = tokenizer.get("word_delimiter_token")
    letters = {str(number): "|" if x == between_words else x for x, number in numbers.items()}
    return _class_names(letters)


def sound_of(files: Files) -> Listening | None:
    settings = settings_in(files, PROCESSOR)
    if "sampling_rate" not in settings:
        return None
    is_wave = settings.get("feature_extractor_type") in (None, "Wav2Vec2FeatureExtractor")
    return Listening(
        rate=Sound(rate=settings["sampling_rate"]).rate or 0,  # which checks its range
        normalize=settings.get("do_normalize", True),
        spectrogram=None if is_wave else without_risky_keys(settings),
    )


def _tokenizing(files: Files, config: dict[str, Any]) -> Tokenizing:
    stated = [
        settings_in(files, "sentence_bert_config.json").get("max_seq_length"),
        settings_in(files, "tokenizer_config.json").get("model_max_length"),
    ]
    positions = config.get("max_position_embeddings") or _USUAL_MAX_LENGTH
    reserved = (
        2 if "roberta" in config.get("model_type", "") or config.get("model_type") == "mpnet" else 0
    )
    lengths = [int(each) for each in stated if each and each < _NO_LIMIT]
    special = (
        token["id"]
        for token in settings_in(files, TOKENIZER).get("added_tokens", [])
        if token.get("special") and "unk" not in token["content"].lower()
    )
    return Tokenizing(
        max_length=min([*lengths, positions - reserved]),
        pad_id=config.get("pad_token_id") or 0,
        special_ids=tuple(special),
    )


def pictures_of(files: Files) -> ImageProcessor | None:
    processor = settings_in(files, PROCESSOR)
    if "image_mean" not in processor and "size" not in processor:
        return None
    kind = processor.get("image_processor_type") or processor.get("feature_extractor_type", "")
    crop = _size(processor.get("crop_size")) if processor.get("do_center_crop") else None
    size = processor.get("size")
    # A bare number is the short side if a crop follows, and otherwise both sides.
    resize = (
        (size, size)
        if isinstance(size, int) and not crop and "ConvNext" not in kind
        else _size(size)
    )
    if "ConvNext" in kind and resize:
        crop, share = resize[:1], processor.get("crop_pct") or 0.875
        resize = (int(crop[0] / share),) if crop[0] < _CONVNEXT_STRETCHES_FROM else crop * 2
    normalises = processor.get("do_normalize", True)
    return ImageProcessor.model_validate(
        {
            "resize": resize,
            "crop": crop,
            "interpolation": _INTERPOLATIONS.get(processor.get("resample", 2), "bilinear"),
            "scale": processor.get("rescale_factor") if processor.get("do_rescale", True) else 1,
            "mean": processor.get("image_mean") if normalises else None,
            "std": processor.get("image_std") if normalises else None,
            "channels": "bgr" if processor.get("do_flip_channel_order") else None,
        }
    )


def longest_side_of(files: Files) -> int | None:
    """Of a processor that keeps an image's shape."""
    size = settings_in(files, PROCESSOR).get("size")
    return (
        ImageProcessor(longest=size.get("longest_edge")).longest if isinstance(size, dict) else None
    )


def _size(size: Any) -> tuple[int, ...] | None:
    if isinstance(size, dict):
        return (
            (size["height"], size["width"])
            if size.get("height")
            else _size(size.get("shortest_edge"))
        )
    return (size,) if isinstance(size, int) else tuple(size) if size else None


# Settings, vocabularies and safetensors: nothing that can hold code, or names another model.
# A chat template is only ever filled in, in Jinja's sandbox.
SOURCE_FILE = re.compile(
    r"(?!adapter_)[^/]+\.(json|txt|model|safetensors)|\d+_\w+/config\.json|chat_template\.jinja"
)
