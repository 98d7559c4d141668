"""Find a Quark configuration in pasted Python. The code is parsed, and never run."""

import ast
import textwrap
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from quantbench.errors import BadSpec
from quantbench.importers.quark.presets import Settings, preset
from quantbench.importers.quark.qconfig import Unread, from_qconfig

_WRAPPED = "global_quant_config"
_NESTED = ("extra_options", "FastFinetune")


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
    return reader.latest | reader.conditions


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
        self.conditions: Settings = {}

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
            case ast.If(test) if "__name__" not in ast.unparse(test) and self._may_configure(
                statement
            ):
                why = "conditions are not evaluated, so every branch was applied, in order"
                self.conditions[f"the if at line {statement.lineno}"] = Unread(why)

    def _may_configure(self, statement: ast.If) -> bool:
        return any(isinstance(each, ast.Assign | ast.Return) for each in _statements(statement))

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self._names[name] = value
            case ast.Attribute(owner, key) | ast.Subscript(owner, ast.Constant(str() as key)):
                if isinstance(settings := self._value(owner), dict):
                    settings[key] = value
                elif isinstance(settings, Unread):
                    settings.keywords[key] = value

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
        return _computed(node)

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
            if key in _NESTED:
                return owner.setdefault(key, {})
            return owner if key == _WRAPPED else owner.get(key, _computed(node))
        is_enum = isinstance(node, ast.Attribute) and _last_name(node.value)[:1].isupper()
        return key if is_enum else _computed(node)

    def _call(self, call: ast.Call) -> Any:
        function, arguments = _last_name(call.func), [self._value(each) for each in call.args]
        names, values = [x.arg for x in call.keywords], [x.value for x in call.keywords]
        keywords = self._mapping(names, values)
        first = next(iter([*arguments, *keywords.values()]), None)
        positional = {f"(argument {number})": x for number, x in enumerate(arguments, start=1)}
        match function, first:
            case "QuantizationConfig", _:
                self.latest = keywords | positional
            case "get_default_config", str():
                self.latest = preset(first)
            case "Config", dict():
                self.latest = (
                    keywords.get(_WRAPPED) if isinstance(keywords.get(_WRAPPED), dict) else first
                )
            case "QConfig", _:
                self.latest = from_qconfig({"global_config": first} | keywords)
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
                return replace(_computed(call), function=function, keywords=keywords | positional)
        return self.latest


def _computed(node: ast.expr) -> Unread:
    return Unread(f"line {node.lineno} computes it, and the code is never run")


def _last_name(node: ast.expr) -> str:
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _copied(settings: Settings) -> Settings:
    """Only as deep as configurations go, so that copies of copies cannot grow without bound."""
    nested = [key for key in _NESTED if isinstance(settings.get(key), dict)]
    return settings | {key: _copied(settings[key]) for key in nested[:1]}
