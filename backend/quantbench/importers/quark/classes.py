"""Quark's classes, as code calls them and as `to_dict` saves them."""

import re
from typing import Any

from quantbench.importers.quark.presets import is_preset, preset
from quantbench.importers.quark.values import Instance, Settings, Unread

OLDER, NEWER = "QuantizationConfig", "QConfig"
LOOSE = "(keywords)"  # QConfig takes any, as further extra_options
DATA_TYPE = re.compile(r"U?Int\d+|B?Float16|BFP16|MX[0-9A-Z]\w*")
ENUMERATION = re.compile(r"\w+(Method|Type|Format|Granularity)")

_OF_A_SPEC = ("symmetric", "scale_type", "calibration_method", "quant_granularity", "data_type")
_PARAMETERS = {
    NEWER: (
        "global_config",
        "specific_layer_config",
        "layer_type_config",
        "exclude",
        "algo_config",
        "use_external_data_format",
    ),
    "QLayerConfig": ("input_tensors", "activation", "weight", "bias", "output_tensors"),
    "QTensorConfig": _OF_A_SPEC,
    "ModelQuantizer": ("config",),
}
_EMPTY_UNLESS_GIVEN = {
    OLDER: {"extra_options": dict, "nodes_to_exclude": list},
    NEWER: {"extra_options": dict, "exclude": list, "algo_config": list},
}
_SAVED_ALGORITHMS = {
    "adaround": "AdaRoundConfig",
    "adaquant": "AdaQuantConfig",
    "cle": "CLEConfig",
    "smooth_quant": "SmoothQuantConfig",
    "bias_correction": "BiasCorrectionConfig",
}
_NEWER_PRESETS = {  # the specs of activations and of weights
    "XINT8": ("XInt8Spec", "XInt8Spec"),
    "VINT8": ("XInt8Spec", "XInt8Spec"),
    "A8W8": ("Int8Spec", "Int8Spec"),
    "A16W8": ("Int16Spec", "Int8Spec"),
    "BF16": ("BFloat16Spec", "BFloat16Spec"),
    "BFP16": ("BFP16Spec", "BFP16Spec"),
}


def is_class(name: str) -> bool:
    return name in _PARAMETERS or bool(re.fullmatch(r"[A-Z]\w*(Spec|Config)", name))


def setters_of(instance: Instance) -> dict[str, str]:
    """Each method, and the field that it sets."""
    is_spec = instance.kind.endswith("Spec") or instance.kind == "QTensorConfig"
    return {f"set_{name}": name for name in _OF_A_SPEC if is_spec}


def instance_of(kind: str, arguments: list[Any], keywords: Settings) -> Instance:
    names = _OF_A_SPEC if kind.endswith("Spec") else _PARAMETERS.get(kind, ())
    fields = {
        names[place] if place < len(names) else f"(argument {place + 1})": value
        for place, value in enumerate(arguments)
    } | keywords
    if kind == NEWER:
        loose = [key for key in fields if key not in (*names, "extra_options")]
        fields[LOOSE] = {key: fields.pop(key) for key in loose}
    for key, empty in _EMPTY_UNLESS_GIVEN.get(kind, {}).items():
        if fields.get(key) is None:
            fields[key] = empty()
    return Instance(kind, fields)


def older_preset(name: str) -> Instance:
    return instance_of(OLDER, [], preset(name))


def constant(name: str) -> Instance | None:
    """One of the presets that quark.onnx exports, such as XINT8_CONFIG or A8W8_QCONFIG."""
    if name.endswith("_CONFIG") and is_preset(older := name.removesuffix("_CONFIG")):
        return older_preset(older)
    found = re.fullmatch(r"([A-Z0-9]+)(?:_(ADAROUND|ADAQUANT))?_QCONFIG", name)
    if not (found and found[1] in _NEWER_PRESETS):
        return None
    inputs, weights = (Instance(kind, {}) for kind in _NEWER_PRESETS[found[1]])
    layer = Instance("QLayerConfig", {"input_tensors": inputs, "weight": weights})
    algorithms = [Instance(_SAVED_ALGORITHMS[found[2].lower()], {})] if found[2] else []
    extra = {"EnableNPUCnn": False, "QuantizeAllOpTypes": True} if found[1] == "VINT8" else {}
    return instance_of(NEWER, [layer], {"algo_config": algorithms, "extra_options": extra})


def from_saved(saved: Settings) -> Instance:
    """What `QConfig.from_dict` makes of it."""
    fields = dict(saved)
    if isinstance(layer := saved.get("global_config"), dict):
        specs = {role: _saved_spec(each) for role, each in layer.items()}
        fields["global_config"] = Instance("QLayerConfig", specs)
    if isinstance(algorithms := saved.get("algo_config"), list):
        fields["algo_config"] = list(map(_saved_algorithm, algorithms))
    return instance_of(NEWER, [], fields)


def _saved_spec(saved: object) -> object:
    return Instance("QTensorConfig", dict(saved)) if isinstance(saved, dict) else saved


def _saved_algorithm(saved: object) -> object:
    if not (isinstance(saved, dict) and isinstance(name := saved.get("name"), str)):
        return Unread("it has no name")
    fields = {key: value for key, value in saved.items() if key != "name"}
    return Instance(_SAVED_ALGORITHMS.get(name, name), fields)
