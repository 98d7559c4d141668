"""Quark's newer interface, QConfig, in the keys of its older one."""

from dataclasses import dataclass, field

from quantbench.errors import BadSpec
from quantbench.importers.quark.presets import Settings

_SPECS = {  # type, calibrator, whether it is symmetric
    "Int8Spec": ("QInt8", "Percentile", True),
    "UInt8Spec": ("QUInt8", "Percentile", False),
    "XInt8Spec": ("QInt8", "MinMSE", True),
    "Int16Spec": ("QInt16", "Percentile", True),
    "UInt16Spec": ("QUInt16", "Percentile", False),
    "Float16Spec": ("QFloat16", "MinMax", False),
    "BFloat16Spec": ("QBFloat16", "MinMax", False),
    "BFP16Spec": ("QBFP", "MinMax", False),
}
_ITERATIONS = {"AdaRoundConfig": 1000, "AdaQuantConfig": 3000}
_SWITCHES = {"CLEConfig": "include_cle", "SmoothQuantConfig": "include_sq"}


@dataclass(frozen=True)
class Unread:
    """A value that only running the code would give. Of a call, the arguments are known."""

    why: str
    function: str = ""
    keywords: Settings = field(default_factory=dict)


def from_qconfig(given: Settings) -> Settings:
    """Whatever has no older key is passed on under its own, and so gets listed."""
    extra = given.pop("extra_options", {})
    if not isinstance(extra, dict):
        given["extra_options (computed)"], extra = extra, {}
    settings = _from_specs(given.pop("global_config"), extra := dict(extra))
    settings |= {"nodes_to_exclude": given.pop("exclude", None), "extra_options": extra}
    algorithms = given.pop("algo_config", None) or []
    for each in algorithms if isinstance(algorithms, list) else [algorithms]:
        settings |= _from_algorithm(
            each if isinstance(each, Unread) else Unread("it is no call"), extra
        )
    return settings | given


def _from_specs(layer: object, extra: Settings) -> Settings:
    others = dict(layer.keywords) if isinstance(layer, Unread) else {}
    inputs = others.pop("input_tensors", None) or others.pop("activation", None)
    weights = others.pop("weight", None)
    if not all(isinstance(each, Unread) and each.function in _SPECS for each in (inputs, weights)):
        raise BadSpec(
            "The QConfig's global_config has no specs that quantbench can build.",
            f"Give its QLayerConfig input_tensors and weight, each one of {', '.join(_SPECS)}.",
        )
    dtype, method, symmetric = _SPECS[inputs.function]
    of_inputs, of_weights = dict(inputs.keywords), dict(weights.keywords)
    extra.setdefault("ActivationSymmetric", of_inputs.pop("symmetric", symmetric))
    method = of_inputs.pop("calibration_method", method)
    is_power_of_two = inputs.function == "XInt8Spec"
    if is_power_of_two != (weights.function == "XInt8Spec"):
        others["weight.scale_type"] = Unread("weights take the activations' kind of scale")
    return {
        "activation_type": dtype,
        "weight_type": _SPECS[weights.function][0],
        "calibrate_method": "NonOverflow" if is_power_of_two and method != "MinMSE" else method,
        "per_channel": of_weights.pop("quant_granularity", "") == "Channel",
        "include_cle": False,
        **_under("input_tensors", of_inputs),
        **_under("weight", of_weights),
        **others,
    }


def _from_algorithm(algorithm: Unread, extra: Settings) -> Settings:
    name = algorithm.function
    if name in _ITERATIONS:
        own = {"optim_algorithm": name.removesuffix("Config"), "num_iterations": _ITERATIONS[name]}
        stated = extra.get("FastFinetune")  # which wins, in Quark too
        extra["FastFinetune"] = (
            own | algorithm.keywords | (stated if isinstance(stated, dict) else {})
        )
        return {"include_fast_ft": True}
    if name == "BiasCorrectionConfig":
        extra["BiasCorrection"] = True
        return {}
    return {_SWITCHES.get(name, f"algo_config {name}"): True, **_under(name, algorithm.keywords)}


def _under(owner: str, settings: Settings) -> Settings:
    return {f"{owner}.{key}": value for key, value in settings.items()}
