"""Turn an AMD Quark configuration into a recipe, and list what of it is not honoured."""

import re
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, JsonValue, ValidationError

from quantbench.errors import BadSpec, suggest
from quantbench.importers import Imported
from quantbench.importers.quark.classes import constant, from_saved
from quantbench.importers.quark.presets import preset
from quantbench.importers.quark.python import settings_in
from quantbench.importers.quark.qconfig import older_settings
from quantbench.importers.quark.values import Settings, Unread
from quantbench.schema.options.steps import AdaQuant, AdaRound, Cast, Quantize
from quantbench.schema.spec_reader import decode_spec, text_of

T = TypeVar("T")

_WHAT = "Quark configuration"
_PYTHON = re.compile(
    r"^[^#\n]*\b(QuantizationConfig|QConfig(\.from_dict)?|get_default_config|ModelQuantizer)\s*\("
    r"|^[ \t]*(from|import) quark\b",
    re.MULTILINE,
)
_WILDCARDS_ONLY = re.compile(r"\^((?:\.\*|[\w/:. -]|\\\W)*+)(\$?)")
_QUARKS_SEED = 1705472343
_CALIBRATORS = {
    "MinMax": "minmax",
    "Entropy": "entropy",
    "Percentile": "percentile",
    "MinMSE": "pow2-minmse",
    "NonOverflow": "pow2-nonoverflow",
}
_INTEGERS = {"QInt8": "int8", "QUInt8": "uint8", "QInt16": "int16", "QUInt16": "uint16"}
_FLOATS = {"QFloat16": "fp16", "QBFloat16": "bf16", "QBFP": "bfp16"}
_FORMATS = {"QDQ": "qdq", "FixNeuron": "qdq", "QOperator": "operators", "BFPFixNeuron": "blocks"}
_WEIGHT_BITS = {"QInt8": 8, "QUInt8": 8, "QInt4": 4, "QUInt4": 4}
_DEVICES = {
    "CPUExecutionProvider": "cpu",
    "CUDAExecutionProvider": "cuda",
    "MIGraphXExecutionProvider": "migraphx",
    "ROCMExecutionProvider": "migraphx",  # which has replaced it
}
_TUNING = {  # Quark's key: ours, and Quark's default where that is not ours
    "NumIterations": ("iterations", 1000),
    "BatchSize": ("batch_size", 1),
    "DataSize": ("data_size", None),
    "LearningRate": ("learning_rate", None),
    "EarlyStop": ("early_stop", None),
    "FixedSeed": ("seed", _QUARKS_SEED),
    "UpdateBias": ("update_bias", None),
    "DropRatio": ("drop_ratio", None),
    "OptimDevice": ("training_device", "cpu"),
    "RegParam": ("regularization", None),
    "BetaRange": ("beta_range", None),
    "WarmStart": ("warm_start", None),
}
_BFP16 = {"bfp_method": "to_bfp", "axis": 1, "bit_width": 16, "block_size": 8, "rounding_mode": 2}
_ALWAYS_SO = {"optimize_model", "WeightSymmetric", "SelectiveUpdate", "OutputQDQ", "DynamicBatch"}
_WHY_NOT = {
    "LRAdjust": "each layer's loss is measured against its own first error, so one rate suits all",
    "NumBatches": "early stopping goes by held-out samples",
    "TargetOpType": "every convolution and MatMul is tuned, and no norm",
    "OutputIndex": "all outputs judge the result",
    "RefModelPath": "the run's own model is the reference",
    "MemOptLevel": "activations go to disk by themselves when memory is short",
    "CacheDir": "activations go to disk under QUANTBENCH_HOME",
    "LogPeriod": "progress is shown all the time",
    "use_external_data_format": "weights are stored apart only if the file would pass 2 GiB",
    "enable_npu_transformer": "convolutions are quantized as well as MatMuls",
}


def import_quark(content: bytes | str) -> Imported:
    """Read JSON, YAML, pasted Python, or the name of a preset."""
    if not (text := text_of(content, _WHAT)).strip():
        raise BadSpec(f"The {_WHAT} is empty.", "Is it the right file?")
    return _Translation(_settings(text)).imported()


def _settings(text: str) -> Settings:
    if _PYTHON.search(text):
        return settings_in(text)
    if re.fullmatch(r"\s*\w+\s*", text):
        config = constant(text.strip().upper())
        return older_settings(config) if config else preset(text.strip())
    settings = decode_spec(text, _WHAT)
    if "global_config" in settings:
        return older_settings(from_saved(settings))
    if isinstance(wrapped := settings.get("global_quant_config"), dict):
        settings = {k: x for k, x in settings.items() if x is not wrapped} | wrapped
    if isinstance(name := settings.pop("preset", None), str):
        start, own = preset(name), settings.get("extra_options")
        extra = start["extra_options"] | (own if isinstance(own, dict) else {})
        settings = start | settings | {"extra_options": extra}
    return settings


class _Keys:
    """One level of the configuration. What is never taken from it is not honoured."""

    def __init__(self, given: object, prefix: str, refused: dict[str, str]) -> None:
        if not isinstance(given, dict):
            raise BadSpec(
                f"'{prefix[:-1]}' must hold keys and values.", "Write them out in braces."
            )
        self._left = {_plain(key): (str(key), value) for key, value in given.items()}
        self._prefix, self._refused = prefix, refused
        self.count = len(self._left)

    def take(self, key: str, default: Any = None) -> Any:
        written, value = self._left.pop(_plain(key), (key, None))
        values = value if isinstance(value, list) else [value]
        if unknown := next((each for each in values if isinstance(each, Unread)), None):
            self.refuse(written, unknown.why)
            return default
        return default if value is None else value

    def flag(self, key: str, default: bool = False) -> bool:
        value = self.take(key, default)
        words = {"true": True, "false": False, "1": True, "0": False}
        return value if isinstance(value, bool) else _chosen(key, value, words)

    def within(self, key: str) -> "_Keys":
        return _Keys(self.take(key, {}), f"{self._prefix}{key}.", self._refused)

    def refuse(self, key: str, why: str) -> None:
        self._refused[f"{self._prefix}{key:.80}"] = why

    def refuse_the_rest(self, why: str = "quantbench has nothing like it") -> None:
        known = {_plain(key): reason for key, reason in _WHY_NOT.items()}
        for plain, (key, value) in self._left.items():
            is_always_so = plain in map(_plain, _ALWAYS_SO)
            if is_always_so and value is not True:
                self.refuse(key, "quantbench always does so")
            elif not is_always_so and not _asks_nothing(key, value):
                self.refuse(key, value.why if isinstance(value, Unread) else known.get(plain, why))

    @property
    def is_untouched(self) -> bool:
        return len(self._left) == self.count


class _Translation:
    def __init__(self, settings: Settings) -> None:
        self._refused: dict[str, str] = {}
        self._notes: list[str] = []
        self._keys = _Keys(settings, "", self._refused)

    def imported(self) -> Imported:
        keys = self._keys
        extra = keys.within("extra_options")
        device = self._device(
            extra.take("ExecutionProviders", keys.take("execution_providers", []))
        )
        finetunes, common = (
            keys.flag("include_fast_ft"),
            {"device": device, "exclude": self._excluded()},
        )
        activations, weights = self._types()
        dtype = _chosen("activation_type", activations, _INTEGERS | _FLOATS)
        if dtype in _FLOATS.values():
            steps = [_step(Cast, common | self._cast(dtype, weights, extra))]
        else:
            steps = [_step(Quantize, common | self._quantize(dtype, weights, extra, finetunes))]
        if keys.is_untouched and keys.count:
            raise BadSpec("None of its keys is one of Quark's.", "Is it the right file?")
        fine = extra.within("FastFinetune")
        if finetunes:
            steps += self._tuning(fine, common, rounds=dtype not in _FLOATS.values())
        fine.refuse_the_rest(*([] if finetunes else ["include_fast_ft is not set"]))
        extra.refuse_the_rest()
        keys.refuse_the_rest()
        return Imported(
            spec={"variants": [{"name": "quark", "steps": [*steps]}]},
            not_honoured=self._refused,
            notes=tuple(self._notes),
        )

    def _types(self) -> tuple[object, object]:
        """Of activations and of weights. Quark's older formats overrule both."""
        keys = self._keys
        types = {key: keys.take(key) for key in ("activation_type", "weight_type")}
        form = _chosen("quant_format", keys.take("quant_format", "QDQ"), _FORMATS)
        if form == "operators":
            keys.refuse(
                "quant_format", "files are QDQ, which a runtime fuses into the same kernels"
            )
        if form != "blocks":
            return types["activation_type"] or "QInt8", types["weight_type"] or "QInt8"
        for key, stated in types.items():
            if stated and _last_word(stated) != "QBFP":
                keys.refuse(key, "BFPFixNeuron overrules it, in Quark too")
        return "QBFP", "QBFP"

    def _device(self, given: object) -> str:
        providers = _listed(given)
        names = [each[0] if isinstance(each, list) and each else each for each in providers]
        by_plain_name = {_plain(name): device for name, device in _DEVICES.items()}
        known = [by_plain_name.get(_plain(each)) for each in names]
        if names and known[0] is None:
            self._keys.refuse("execution_providers", "samples run on the CPU, CUDA or MIGraphX")
        if any(isinstance(each, list) and any(each[1:]) for each in providers):
            why = "a provider's options are not passed on; --device chooses the GPU"
            self._keys.refuse("execution_providers' options", why)
        if "rocmexecutionprovider" in map(_plain, names):
            self._notes.append("onnxruntime has dropped its ROCm provider, so MIGraphX stands in.")
        return next(filter(None, known), "cpu")

    def _excluded(self) -> list[str]:
        """Quark searches for a name that starts with ^ as a regular expression."""
        patterns = []
        for each in _listed(self._keys.take("nodes_to_exclude", [])):
            if isinstance(each, str) and not each.startswith("^"):
                patterns.append(each)
            elif isinstance(each, str) and (plain := _WILDCARDS_ONLY.fullmatch(each)):
                glob = re.sub(r"\\(.)", r"\1", plain[1].replace(".*", "*"))
                patterns.append(glob if plain[2] else glob.rstrip("*") + "*")
            else:
                why = "only names, and expressions with no more than .*, can be matched"
                self._keys.refuse(f"nodes_to_exclude {reprlib.repr(each)}", why)
        return patterns

    def _cast(self, dtype: str, weights: object, extra: _Keys) -> Settings:
        if _last_word(self._keys.take("calibrate_method", "MinMax")) != "MinMax":
            self._keys.refuse("calibrate_method", "a float format has no range to calibrate")
        if _chosen("weight_type", weights, _INTEGERS | _FLOATS) != dtype:
            self._keys.refuse("weight_type", f"weights take the activations' format, {dtype}")
        block = extra.within("BFPAttributes")
        for key, value in _BFP16.items():
            if block.take(key, value) != value:
                block.refuse(key, f"bfp16 always has {value}")
        block.refuse_the_rest()
        return {"format": dtype}

    def _quantize(self, dtype: str, weights: object, extra: _Keys, finetunes: bool) -> Settings:
        keys, is_for_npu = self._keys, extra.flag("EnableNPUCnn", self._keys.flag("enable_npu_cnn"))
        method = _chosen("calibrate_method", keys.take("calibrate_method", "MinMax"), _CALIBRATORS)
        bits = _chosen("weight_type", weights, _WEIGHT_BITS)
        if "uint" in _last_word(weights).lower():
            keys.refuse("weight_type", f"weights are signed and symmetric, in the same {bits} bits")
        one_grid = is_for_npu or method.startswith("pow2")
        per_channel, symmetric = (
            keys.flag("per_channel"),
            extra.flag("ActivationSymmetric", one_grid),
        )
        if one_grid and per_channel:
            keys.refuse("per_channel", "an NPU, and a power of two, take one scale for a tensor")
        if one_grid and not symmetric:
            extra.refuse("ActivationSymmetric", "an NPU, and a power of two, take symmetric ranges")
        if is_for_npu:
            self._notes.append(
                "enable_npu_cnn gives symmetric ranges and one scale for each tensor. Quark's "
                "rewrites for its NPU compiler, such as int8 biases, are not made."
            )
        dynamic = keys.flag("use_dynamic_quant")
        return {
            "calibration": method,
            "percentile": extra.take("Percentile"),
            "activations": "dynamic"
            if dynamic
            else "float"
            if extra.flag("WeightsOnly")
            else "static",
            "activation_type": None if dynamic else dtype,
            "symmetric": symmetric or one_grid,
            "weight_bits": 7 if keys.flag("reduce_range") and bits == 8 else bits,
            "weight_scales": "channel" if per_channel and not one_grid else "tensor",
            "rounding": "compensated" if finetunes else "nearest",  # the start for what is learned
            "bias_correction": extra.flag("BiasCorrection", finetunes),
            "equalize": keys.flag("include_cle", not dynamic),
            "smooth": keys.flag("include_sq"),
            "self_check": False,
        }

    def _tuning(
        self, fine: _Keys, common: Settings, *, rounds: bool
    ) -> Iterator[dict[str, JsonValue]]:
        kinds: dict[str, type[BaseModel]] = {"adaround": AdaRound, "adaquant": AdaQuant}
        kind = _chosen("OptimAlgorithm", fine.take("OptimAlgorithm", "adaround"), kinds)
        if kind is AdaRound and not rounds:
            fine.refuse(
                "OptimAlgorithm", "a float format has no rounding to learn, so it is adaquant"
            )
            kind = AdaQuant
        inference = fine.take("InferDevice", "cpu")
        if not (isinstance(inference, str) and re.fullmatch(r"(?i)cpu|cuda(:\d+)?", inference)):
            raise BadSpec(f"InferDevice cannot be {reprlib.repr(inference)}.", "Give cpu or cuda.")
        if inference.partition(":")[2].strip("0"):
            fine.refuse("InferDevice", "inference runs on the first visible GPU")
        on_gpu = common["device"].replace("cpu", "cuda")  # torch calls AMD's GPUs cuda too
        settings = {
            "exclude": common["exclude"],
            "by": "layer",
            "augment": False,
            "device": "cpu" if inference.lower() == "cpu" else on_gpu,
            "learning_rate": 0.1 if kind is AdaRound else 1e-5,
        }
        for key, (ours, default) in _TUNING.items():
            if ours in kind.model_fields and (value := fine.take(key, default)) is not None:
                settings[ours] = value.lower() if isinstance(value, str) else value
        yield _step(kind, settings)


def _step(kind: type[BaseModel], settings: Settings) -> dict[str, JsonValue]:
    try:
        config = kind.model_validate({key: x for key, x in settings.items() if x is not None})
    except ValidationError as error:
        first = error.errors()[0]
        theirs = {ours: key for key, (ours, _) in _TUNING.items()}
        theirs |= {"exclude": "nodes_to_exclude", "percentile": "Percentile"}
        raise BadSpec(
            f"{theirs[str(first['loc'][0])]} cannot be {reprlib.repr(first['input'])}.",
            first["msg"].replace("Input", "It", 1) + ".",
        ) from error
    return {kind.__name__.lower(): config.model_dump(mode="json", exclude_defaults=True)}


def _chosen(key: str, value: object, choices: Mapping[str, T]) -> T:
    word = _last_word(value)
    for name, choice in choices.items():
        if name.lower() == word.lower():
            return choice
    raise BadSpec(f"quantbench cannot build {key} = {word:.60}.", suggest(word, choices))


def _last_word(value: object) -> str:
    """Of `QuantType.QInt8`, `QInt8`."""
    return value.rpartition(".")[2].strip() if isinstance(value, str) else reprlib.repr(value)


def _plain(key: object) -> str:
    return key.replace("_", "").lower() if isinstance(key, str) else reprlib.repr(key)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _asks_nothing(key: str, value: object) -> bool:
    """A whole configuration, as Quark saves it, spells out every switch that is off."""
    return (
        value is None
        or value == []
        or (value is False and key.islower() and "_" in key and "." not in key)
    )
