"""Find a Quark configuration in pasted Python. The code is parsed, and never run."""

import ast
import textwrap
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from quantbench.errors import BadSpec
from quantbench.importers.quark_presets import Settings, preset

_WRAPPED = "global_quant_config"
# Of the newer QConfig interface. spec: type, calibrator, whether it is symmetric
_SPECS = {
    "Int8Spec": ("QInt8", "Percentile", True),
    "UInt8Spec": ("QUInt8", "Percentile", False),
    "XInt8Spec": ("QUInt8", "MinMSE", True),
    "Int16Spec": ("QInt16", "Percentile", True),
    "UInt16Spec": ("QUInt16", "Percentile", False),
    "Float16Spec": ("QFloat16", "MinMax", False),
    "BFloat16Spec": ("QBFloat16", "MinMax", False),
    "BFP16Spec": ("QBFP", "MinMax", False),
}
_ALGORITHM_ITERATIONS = {"AdaRoundConfig": 1000, "AdaQuantConfig": 3000}


@dataclass(frozen=True)
class Computed:
    """A value that only running the code would give, or a call that is not a configuration."""

    line: int
    function: str = ""
    keywords: Settings | None = None


def settings_in(source: str) -> Settings:
    try:
        with warnings.catch_warnings(action="ignore"):  # about the code's style
            tree = ast.parse(textwrap.dedent(source))
        reader = _Reader()
        for statement in _statements(tree):
            reader.read(statement)
    except SyntaxError as error:
        raise BadSpec(
            f"The Python cannot be read at line {error.lineno}: {error.msg}.",
            "Paste whole statements, with their closing brackets.",
        ) from error
    except (RecursionError, MemoryError, ValueError) as error:
        raise BadSpec("The Python cannot be read.", "Paste only the configuration.") from error
    if reader.latest is None:
        raise BadSpec(
            "The Python makes no QuantizationConfig or QConfig.", "Paste the call that does."
        )
    return reader.latest


def _statements(node: ast.AST) -> Iterator[ast.stmt]:
    """In the order written, those within functions and branches included."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
            yield from _statements(child)


class _Reader:
    def __init__(self) -> None:
        self._names: dict[str, Any] = {}
        self.latest: Settings | None = None  # the configuration that was last made or wrapped

    def read(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign(targets, value):
                result = self._value(value)
                for target in targets:
                    self._assign(target, result)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(target, self._value(value))
            case ast.Expr(value) | ast.Return(ast.expr() as value):
                self._value(value)

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self._names[name] = value
            case ast.Attribute(owner, key) | ast.Subscript(owner, ast.Constant(str() as key)):
                if isinstance(settings := self._value(owner), dict):
                    settings[key] = value

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return -number
            case ast.List(items) | ast.Tuple(items):
                return [self._value(item) for item in items]
            case ast.Dict(keys, values):
                names = [key and self._value(key) for key in keys]
                return self._mapping(names, values)
            case ast.Name(name) if name in self._names:
                return self._names[name]
            case ast.Attribute(owner, key) | ast.Subscript(owner, ast.Constant(str() as key)):
                return self._member(self._value(owner), key, node)
            case ast.Call():
                return self._call(node)
        return Computed(node.lineno)

    def _mapping(self, keys: list[Any], values: list[ast.expr]) -> Settings:
        mapping: Settings = {}
        for key, node in zip(keys, values, strict=True):
            value = self._value(node)
            if key is None and isinstance(value, dict):  # **spread
                mapping |= value
            else:
                mapping[key if isinstance(key, str) else f"(line {node.lineno})"] = value
        return mapping

    def _member(self, owner: Any, key: str, node: ast.expr) -> Any:
        if isinstance(owner, dict):
            return owner if key == _WRAPPED else owner.setdefault(key, {})
        is_enum = isinstance(node, ast.Attribute) and _last_name(node.value)[:1].isupper()
        return key if is_enum else Computed(node.lineno)

    def _call(self, call: ast.Call) -> Any:
        function, arguments = _last_name(call.func), [self._value(each) for each in call.args]
        names, values = [x.arg for x in call.keywords], [x.value for x in call.keywords]
        keywords = self._mapping(names, values)
        first = next(iter([*arguments, *keywords.values()]), None)
        match function, first:
            case "QuantizationConfig", _:
                self.latest = keywords | {f"(argument {n + 1})": x for n, x in enumerate(arguments)}
            case "get_default_config", str():
                self.latest = preset(first)
            case "Config", dict():
                self.latest = (
                    keywords.get(_WRAPPED) if isinstance(keywords.get(_WRAPPED), dict) else first
                )
            case "QConfig", _:
                self.latest = _from_newer_interface({"global_config": first} | keywords)
            case "deepcopy" | "copy", dict():
                copy = _copied(first)
                self.latest = copy if first is self.latest else self.latest
                return copy
            case "dict", _:
                return keywords
            case "update", _ if isinstance(call.func, ast.Attribute):
                if isinstance(owner := self._value(call.func.value), dict):
                    owner.update(first if arguments and isinstance(first, dict) else keywords)
                return None
            case _:
                return Computed(call.lineno, function, keywords)
        return self.latest


def _last_name(node: ast.expr) -> str:
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _copied(settings: Settings) -> Settings:
    """Only as deep as configurations go, so that copies of copies cannot grow without bound."""
    nested = [
        key for key in ("extra_options", "FastFinetune") if isinstance(settings.get(key), dict)
    ]
    return settings | {key: _copied(settings[key]) for key in nested[:1]}


def _from_newer_interface(given: Settings) -> Settings:
    layer = given.pop("global_config")
    tensors = dict(layer.keywords or {}) if isinstance(layer, Computed) else {}
    activations = tensors.pop("input_tensors", None) or tensors.pop("activation", None)
    weights = tensors.pop("weight", None)
    if not all(isinstance(x, Computed) and x.function in _SPECS for x in (activations, weights)):
        raise BadSpec(
            "The QConfig's global_config has no specs that quantbench can build.",
            f"Give its QLayerConfig input_tensors and weight, each one of {', '.join(_SPECS)}.",
        )
    dtype, method, symmetric = _SPECS[activations.function]
    of_activations, of_weights = dict(activations.keywords), dict(weights.keywords)
    extra = given.pop("extra_options", {})
    extra = {"ActivationSymmetric": of_activations.pop("symmetric", symmetric)} | (
        extra if isinstance(extra, dict) else {}
    )
    settings = {
        "activation_type": dtype,
        "weight_type": "QInt8" if weights.function == "XInt8Spec" else _SPECS[weights.function][0],
        "calibrate_method": of_activations.pop("calibration_method", method),
        "per_channel": of_weights.pop("quant_granularity", "") == "Channel",
        "nodes_to_exclude": given.pop("exclude", None) or [],
        "include_cle": False,
        "extra_options": extra,
    }
    algorithms = given.pop("algo_config", None) or []
    for each in algorithms if isinstance(algorithms, list) else [algorithms]:
        name = each.function if isinstance(each, Computed) else ""
        if name in _ALGORITHM_ITERATIONS:
            own = {key.replace("_", ""): value for key, value in each.keywords.items()}
            start = {
                "OptimAlgorithm": name[:8].lower(),
                "numiterations": _ALGORITHM_ITERATIONS[name],
            }
            settings["include_fast_ft"], extra["FastFinetune"] = True, start | own
        else:
            settings[
                {"CLEConfig": "include_cle", "SmoothQuantConfig": "include_sq"}.get(
                    name, f"algo_config {name}"
                )
            ] = True
    left = {
        f"{whose}.{key}": x
        for whose, rest in (("activation", of_activations), ("weight", of_weights))
        for key, x in rest.items()
    }
    return settings | given | tensors | left
