"""The values of pasted Python's expressions, as far as they show without running it."""

import ast
import copy
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Iterator
from typing import Any, NamedTuple

from quantbench.errors import BadSpec
from quantbench.importers.quark import classes
from quantbench.importers.quark.classes import NEWER, OLDER
from quantbench.importers.quark.doubts import Doubts, Ledger
from quantbench.importers.quark.values import Instance, Settings, Unread, all_within, is_changeable

WRAPPED = "global_quant_config"  # Config and what it wraps are taken as one

_MOST_STEPS = 100_000  # since functions that call each other, or copies of copies, may never end
_ONLY_READ = {
    *("print", "pprint", "str", "repr", "len", "type", "isinstance", "format", "dump", "dumps"),
    *("debug", "info", "warning", "error", "asdict", "to_dict", "get", "items", "keys", "values"),
}
_CHANGING = ("append", "extend", "insert", "update", "pop", "remove", "clear", "set", "__")


class Named(NamedTuple):
    value: Any
    doubts: Doubts = frozenset()


class Module(Unread):
    """Such as os, whose attributes are not Quark's."""


class Expressions(ABC):
    def __init__(self, source: str) -> None:
        self.ledger = Ledger(source)
        self.names: ChainMap[str, Named] = ChainMap()
        self.imported_as: dict[str, str] = {}
        self.statement: ast.stmt = ast.Pass()
        self.doubts: Doubts = frozenset()  # of that statement, and of the names that it has read
        self.configs: dict[Instance, int] = {}  # each with its line, and the latest last
        self.quantized: list[tuple[Instance, int]] = []
        self.used: Instance | None = None  # by the last ModelQuantizer
        self._steps = 0

    @abstractmethod
    def assign(self, target: ast.expr, value: Any) -> None: ...

    @abstractmethod
    def call_own(self, function: Any, arguments: list[Any], keywords: Settings) -> Named | None:
        """None unless the code itself defines the function."""

    def spend(self, steps: int = 1) -> None:
        self._steps += steps + len(self.doubts)
        if self._steps > _MOST_STEPS:
            raise BadSpec(
                "The Python does too much to be followed.", "Paste only the configuration."
            )

    def touched(self, value: Any) -> Any:
        """This statement makes or changes it."""
        if self.doubts and is_changeable(value):
            self.ledger.touch(value, self.doubts)
        return value

    def not_followed(self, changed: Any) -> None:
        if is_changeable(changed):
            self.ledger.touch(changed, [self.statement])
        elif not isinstance(changed, Module):
            self.ledger.touch_anything(self.statement)

    def store(self, owner: Any, key: Any, value: Any) -> None:
        held = owner.fields if isinstance(owner, Instance) else owner
        is_place = isinstance(held, list) and isinstance(key, int) and -len(held) <= key < len(held)
        if is_place or (isinstance(held, dict) and isinstance(key, str)):
            held[key] = value
            self.touched(owner)
        else:
            self.not_followed(owner)

    def value(self, node: ast.expr) -> Any:
        self.spend()
        match node:
            case ast.Constant(value):
                return value
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return -number
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                return self.touched(self._items(items))
            case ast.Dict(keys, values):
                return self.touched(
                    self._mapping([key and self.value(key) for key in keys], values)
                )
            case ast.Name() | ast.Attribute() | ast.Subscript():
                return self._looked_up(node)
            case ast.BinOp(left, operator, right):
                return self.touched(
                    self.joined(self.value(left), operator, self.value(right), node)
                )
            case ast.NamedExpr(target, inner):
                self.assign(target, result := self.value(inner))
                return result
            case ast.Call():
                return self.touched(self._call(node))
        self.doubts |= {self.statement}  # its parts may run once, often or never
        for part in _parts(node):
            self.value(part)
        return computed(node)

    def joined(self, left: Any, operator: ast.operator, right: Any, node: ast.expr) -> Any:
        match left, operator, right:
            case list(), ast.Add(), list():
                self.spend(len(left) + len(right))
                return left + right
            case dict(), ast.BitOr(), dict():
                self.spend(len(left) + len(right))
                return left | right
        return computed(node)

    def _items(self, nodes: list[ast.expr]) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                items.append(self.value(node))
            else:
                spread = self.value(node.value)
                items += spread if isinstance(spread, list) else [computed(node)]
                self.spend(len(items))
        return items

    def _mapping(self, keys: list[Any], values: list[ast.expr]) -> Settings:
        mapping: Settings = {}
        for key, node in zip(keys, values, strict=True):
            value = self.value(node)
            if key is None and isinstance(value, dict):  # **spread
                self.spend(len(value))
                mapping |= value
            elif isinstance(key, str):
                mapping[key] = value
            else:
                mapping[f"(line {node.lineno})"] = computed(node)
        return mapping

    def _looked_up(self, node: ast.Name | ast.Attribute | ast.Subscript) -> Any:
        match node:
            case ast.Name(name):
                return self._named(name, node)
            case ast.Attribute(ast.Name("self"), name):
                return self._named(f"self.{name}", node)
            case ast.Attribute(owner, name):
                return self._attribute(owner, name, node)
            case ast.Subscript(owner, key):
                return self._member(self.value(owner), self.value(key), node)

    def _named(self, name: str, node: ast.expr) -> Any:
        if name not in self.names:
            original = self.imported_as.get(name, name)
            if classes.DATA_TYPE.fullmatch(original):
                return original
            if not (config := classes.constant(original)):
                return computed(node)
            self.names.maps[-1][name] = Named(self._made(config, node))
        self.doubts |= self.names[name].doubts
        return self.names[name].value

    def _attribute(self, owner: ast.expr, name: str, node: ast.expr) -> Any:
        held = self.value(owner)
        if isinstance(held, Module):
            return held
        if isinstance(held, Unread) and name.endswith("CONFIG"):  # as in quark.onnx.XINT8_CONFIG
            return self._named(name, node)
        if isinstance(held, Unread) and classes.ENUMERATION.fullmatch(self._last_name(owner)):
            return computed(node) if self._last_name(owner) in self.names else name
        return self._member(held, name, node)

    def _member(self, owner: Any, key: Any, node: ast.expr) -> Any:
        match owner, key:
            case Instance(), str():
                return owner if key == WRAPPED else owner.fields.get(key, computed(node))
            case dict(), "FastFinetune":
                return owner.setdefault(key, {})
            case dict(), str():
                return owner.get(key, computed(node))
            case list(), int() if -len(owner) <= key < len(owner):
                return owner[key]
            case Module(), _:
                return owner
        return computed(node)

    def _call(self, call: ast.Call) -> Any:
        function, arguments = self._last_name(call.func), self._items(call.args)
        keywords = self._mapping([x.arg for x in call.keywords], [x.value for x in call.keywords])
        owner = self.value(call.func.value) if isinstance(call.func, ast.Attribute) else None
        if is_changeable(owner):
            return self._method(owner, function, arguments, keywords, call)
        if owner is None and (own := self.call_own(self.value(call.func), arguments, keywords)):
            self.doubts |= own.doubts
            return own.value
        for known in (self._of_quark, self._of_python):
            if (result := known(function, arguments, keywords, call)) is not None:
                return result
        if owner is not None and function.startswith(_CHANGING):
            self.not_followed(owner)
        if function not in _ONLY_READ:
            self._hand_over([*arguments, *keywords.values()])
        return computed(call)

    def _of_quark(
        self, function: str, arguments: list[Any], keywords: Settings, call: ast.Call
    ) -> Instance | None:
        match function, [*arguments, *keywords.values()]:
            case "get_default_config", [str() as name]:
                return self._made(classes.older_preset(name), call)
            case "from_dict", [dict() as saved] if "global_config" in saved:
                self.spend(sum(1 for _ in all_within(saved)) + len(saved))
                return self._made(classes.from_saved(saved), call)
            case "Config", [Instance() as wrapped]:
                return self._made(wrapped, call)
            case "quantize_static" | "quantize_dynamic", _:  # whose arguments are settings too
                self.ledger.touch_anything(self.statement)
            case _ if classes.is_class(function):
                return self._made(classes.instance_of(function, arguments, keywords), call)
        return None

    def _of_python(
        self, function: str, arguments: list[Any], keywords: Settings, call: ast.Call
    ) -> Any:
        match function, [*arguments, *keywords.values()]:
            case "deepcopy" | "copy", [original]:
                return self._copied(original, call, deep=function == "deepcopy")
            case "replace", [Instance() as original, *_] if len(arguments) == 1:
                changed = self._copied(original, call, deep=False)
                changed.fields |= keywords
                return changed
            case "dict", _ if all(isinstance(each, dict) for each in arguments):
                return self.joined(arguments[0] if arguments else {}, ast.BitOr(), keywords, call)
            case "list", [list() as items]:
                return self._copied(items, call, deep=False)
            case "setattr", [owner, key, value]:
                self.store(owner, key, value)
                return computed(call)
            case "exec" | "eval", _:
                self.ledger.touch_anything(self.statement)
        return None

    def _method(
        self, owner: Any, name: str, arguments: list[Any], keywords: Settings, call: ast.Call
    ) -> Any:
        given = [*arguments, *keywords.values()]
        match owner, name, given:
            case list(), "append", [item]:
                self.touched(owner).append(item)
            case list(), "extend", [list() as items]:
                self.spend(len(items))
                self.touched(owner).extend(items)
            case dict(), "update", _ if all(isinstance(each, dict) for each in arguments):
                for more in (*arguments, keywords):
                    self.spend(len(more))
                    self.touched(owner).update(more)
            case _, "copy", []:
                return self._copied(owner, call, deep=False)
            case Instance(), _, [value] if name in classes.setters_of(owner):
                self.store(owner, classes.setters_of(owner)[name], value)
            case Instance("ModelQuantizer", {"config": Instance() as config}), "quantize_model", _:
                self.quantized.append((self.touched(config), call.lineno))
                if algorithms := keywords.get("algorithms", arguments[4:5] and arguments[4]):
                    self.store(config, "algorithms", algorithms)
            case _ if name not in _ONLY_READ:
                self.not_followed(owner)
        return computed(call)

    def _hand_over(self, given: list[Any]) -> None:
        """To a function that is not here to read. Lists of names go to many that only read them."""
        for each in all_within(given):
            self.spend(len(each) if isinstance(each, list | dict) else 1)
            if not isinstance(each, list):
                self.not_followed(each)

    def _made(self, instance: Instance, node: ast.expr) -> Instance:
        if instance.kind in (OLDER, NEWER):
            self.configs[instance] = self.configs.pop(instance, node.lineno)
        elif instance.kind == "ModelQuantizer":
            if isinstance(config := instance.fields.get("config"), Instance):
                self.used = self.touched(config)
            else:
                self.ledger.touch_anything(self.statement)
        return instance

    def _copied(self, original: Any, node: ast.expr, *, deep: bool) -> Any:
        parts = list(all_within(original))
        self.spend(sum(len(x.fields if isinstance(x, Instance) else x) + 1 for x in parts))
        self.doubts |= self.ledger.of(original)
        made = copy.deepcopy(original) if deep else copy.copy(original)
        if isinstance(made, Instance):
            made.fields = dict(made.fields)
            self.configs.pop(original, None)  # all that it says lives on in the copy
            self._made(made, node)
        return made

    def _last_name(self, node: ast.expr) -> str:
        if isinstance(node, ast.Name):
            return self.imported_as.get(node.id, node.id)
        return node.attr if isinstance(node, ast.Attribute) else ""


def computed(node: ast.expr | ast.stmt) -> Unread:
    return Unread(f"line {node.lineno} computes it, and the code is never run")


def _parts(node: ast.AST) -> Iterator[ast.expr]:
    for child in ast.iter_child_nodes(node):
        yield from [child] if isinstance(child, ast.expr) else _parts(child)
