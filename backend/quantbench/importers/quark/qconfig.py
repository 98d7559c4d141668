"""Quark's newer interface, QConfig, in the keys of its older one.

Whatever has no older key is passed on under its own, and so gets listed.
"""

from quantbench.errors import BadSpec
from quantbench.importers.quark.classes import LOOSE, NEWER
from quantbench.importers.quark.values import Instance, Settings, Unread

_TYPES = {
    "Int8": "QInt8",
    "UInt8": "QUInt8",
    "Int16": "QInt16",
    "UInt16": "QUInt16",
    "Float16": "QFloat16",
    "BFloat16": "QBFloat16",
    "BFP16": "QBFP",
}
_SPECS = (*(f"{name}Spec" for name in _TYPES), "XInt8Spec")
_ITERATIONS = {"AdaRoundConfig": 1000, "AdaQuantConfig": 3000}
_SWITCHES = {"CLEConfig": "include_cle", "SmoothQuantConfig": "include_sq"}


def older_settings(config: Instance) -> Settings:
    """Of a QConfig, or of a QuantizationConfig and the algorithms that it was run with."""
    given = dict(config.fields)
    extra = given.pop("extra_options", None) or {}
    if not isinstance(extra, dict):
        given["extra_options (computed)"], extra = extra, {}
    extra = given.pop(LOOSE, {}) | extra
    if config.kind != NEWER:
        algorithms = _from_algorithms(given.pop("algorithms", None), extra)
        return given | algorithms | {"extra_options": extra}
    settings = _from_specs(given.pop("global_config", None), extra)
    settings |= {"nodes_to_exclude": given.pop("exclude", None), "extra_options": extra}
    return settings | _from_algorithms(given.pop("algo_config", None), extra) | given


class _Spec:
    """A tensor's settings. Those that cannot be read keep their defaults, and go to `others`."""

    def __init__(self, spec: object, role: str, others: Settings) -> None:
        self._role, self._others = role, others
        kind, self._left = (
            (spec.kind, dict(spec.fields)) if isinstance(spec, Instance) else ("", {})
        )
        is_x = kind == "XInt8Spec"
        name = self._word("data_type", "Int8" if is_x else kind.removesuffix("Spec"))
        if name not in _TYPES or kind not in (*_SPECS, "QTensorConfig"):
            raise BadSpec(
                "The QConfig's global_config has no specs that quantbench can build.",
                f"Give its QLayerConfig input_tensors and weight, each one of {', '.join(_SPECS)}.",
            )
        self.type, self.is_integer = _TYPES[name], "Int" in name
        self._symmetric = self._left.pop("symmetric", not kind.startswith("U"))
        self.scale = self._word("scale_type", "PowerOf2" if is_x else "Float32")
        usual = "MinMSE" if is_x else "Percentile" if "Int" in kind else "MinMax"
        self.method = self._word("calibration_method", usual)
        self.granularity = self._word("quant_granularity", "Tensor")
        if self.scale not in ("Float32", "PowerOf2"):
            self.refuse("scale_type", "scales are floats, or powers of two")
        others |= _under(role, self._left)

    def refuse(self, key: str, why: str) -> None:
        self._others[f"{self._role}.{key}"] = Unread(why)

    def put_symmetry(self, extra: Settings, key: str) -> None:
        if extra.get(key, self._symmetric) != self._symmetric:
            self._others[f"extra_options.{key}"] = Unread("the spec overrules it, in Quark too")
        extra[key] = self._symmetric

    def _word(self, key: str, default: str) -> str:
        if not isinstance(self._left.get(key), str):
            return default
        return str(self._left.pop(key)).rpartition(".")[2]


def _from_specs(layer: object, extra: Settings) -> Settings:
    others = dict(layer.fields) if isinstance(layer, Instance) else {}
    # A QConfig that has been used has the same spec under both names.
    current, former = others.pop("input_tensors", None), others.pop("activation", None)
    inputs = _Spec(current or former, "input_tensors", others)
    weights = _Spec(others.pop("weight", None), "weight", others)
    if current and former and getattr(current, "fields", 0) != getattr(former, "fields", 1):
        others["activation"] = Unread("input_tensors replaces it")
    if inputs.granularity != "Tensor":
        inputs.refuse("quant_granularity", "activations have one scale for a tensor")
    if weights.granularity not in ("Tensor", "Channel"):
        weights.refuse("quant_granularity", "weights have a scale for a tensor, or for a channel")
    method, is_power_of_two = inputs.method, inputs.scale == "PowerOf2"
    if is_power_of_two and method not in ("MinMSE", "MinMax"):
        inputs.refuse("calibration_method", "powers of two take MinMSE or MinMax, so it is MinMax")
    if is_power_of_two != (weights.scale == "PowerOf2"):
        weights.refuse("scale_type", "weights take the activations' kind of scale")
    elif is_power_of_two:
        extra.setdefault("EnableNPUCnn", True)
    elif weights.method == "MinMSE" and method != "MinMSE":
        weights.refuse("calibration_method", "a weight's float scale spans its whole range")
    if inputs.is_integer:
        inputs.put_symmetry(extra, "ActivationSymmetric")
        weights.put_symmetry(extra, "WeightSymmetric")
    return {
        "activation_type": inputs.type,
        "weight_type": weights.type,
        "calibrate_method": "NonOverflow" if is_power_of_two and method != "MinMSE" else method,
        "per_channel": weights.granularity == "Channel",
        "include_cle": False,
        **others,
    }


def _from_algorithms(algorithms: object, extra: Settings) -> Settings:
    settings: Settings = {}
    listed = algorithms if isinstance(algorithms, list) else [algorithms] if algorithms else []
    for number, each in enumerate(listed, start=1):
        if not isinstance(each, Instance):
            settings[f"algorithm {number}"] = each
        elif each.kind in _ITERATIONS and "include_fast_ft" in settings:
            settings[f"algorithm {number}"] = Unread("only the first fine-tuning is built")
        else:
            settings |= _from_algorithm(each, extra)
    return settings


def _from_algorithm(algorithm: Instance, extra: Settings) -> Settings:
    name = algorithm.kind
    if name in _ITERATIONS:
        own = {"optim_algorithm": name.removesuffix("Config"), "num_iterations": _ITERATIONS[name]}
        stated = extra.get("FastFinetune") or {}  # which wins, in Quark too
        is_read = isinstance(stated, dict)
        extra["FastFinetune"] = own | algorithm.fields | (stated if is_read else {})
        return {"include_fast_ft": True, **({} if is_read else {"FastFinetune": stated})}
    if name == "BiasCorrectionConfig":
        extra["BiasCorrection"] = True
        return _under(name, algorithm.fields)
    return {_SWITCHES.get(name, f"algo_config {name}"): True, **_under(name, algorithm.fields)}


def _under(owner: str, settings: Settings) -> Settings:
    return {f"{owner}.{key}": value for key, value in settings.items()}
