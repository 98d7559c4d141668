"""Find a Quark configuration in pasted Python. The code is parsed, and never run.

Each statement is followed, or else told if it may have a say in the configuration.
"""

import ast
import textwrap
import warnings
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from quantbench.errors import BadSpec
from quantbench.importers.quark.doubts import Doubts
from quantbench.importers.quark.expressions import Expressions, Module, Named, computed
from quantbench.importers.quark.qconfig import older_settings
from quantbench.importers.quark.values import Settings, Unread, is_changeable

_RETURNED = "(returned)"


def settings_in(source: str) -> Settings:
    source = textwrap.dedent(source.replace("\r\n", "\n").replace("\r", "\n"))
    try:
        with warnings.catch_warnings(action="ignore"):  # about the code's style
            tree = ast.parse(source)
        reader = _Reader(source)
        reader.read_module(tree)
    except SyntaxError as error:
        raise BadSpec(
            f"The Python cannot be read at line {error.lineno}: {error.msg}.",
            "Paste whole statements, with their closing brackets.",
        ) from error
    except (RecursionError, MemoryError, ValueError) as error:
        raise BadSpec("The Python cannot be read.", "Paste only the configuration.") from error
    if not reader.configs:
        raise BadSpec(
            "The Python makes no QuantizationConfig or QConfig, and names no preset that "
            "quantbench can build.",
            "Paste the call that makes it.",
        )
    config = reader.used if reader.used in reader.configs else [*reader.configs][-1]
    assert config
    others = [line for each, line in reader.configs.items() if each is not config]
    others += [line for each, line in reader.quantized if each is config][:-1]
    left_out = Unread("only the last one that is used is imported")
    return (
        older_settings(config)
        | {f"the configuration at line {line}": left_out for line in sorted(others)}
        | reader.ledger.on(config)
    )


@dataclass(frozen=True, eq=False, repr=False)
class _Function:
    node: ast.FunctionDef | ast.AsyncFunctionDef
    names: ChainMap[str, Named]  # around its definition


class _Reader(Expressions):
    def __init__(self, source: str) -> None:
        super().__init__(source)
        self._uncalled: dict[ast.stmt, _Function] = {}
        self._running: list[ast.stmt] = []

    def read_module(self, tree: ast.Module) -> None:
        self._read_all(tree.body, frozenset())
        # Methods, and functions that something else calls: first those that call the others.
        mentioned = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        while self._uncalled:
            for function in sorted(self._uncalled.values(), key=lambda x: x.node.name in mentioned):
                if function.node in self._uncalled:
                    self.doubts = frozenset([function.node] if self.configs else [])
                    self._run(function, {})

    def assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.names[name] = Named(self.touched(value), self.doubts)
            case ast.Attribute(ast.Name("self"), name):
                self.names.maps[-1][f"self.{name}"] = Named(self.touched(value), self.doubts)
            case ast.Attribute(owner, name):
                self.store(self.value(owner), name, value)
            case ast.Subscript(owner, key):
                self.store(self.value(owner), self.value(key), value)
            case ast.Tuple(targets) | ast.List(targets):
                fits = isinstance(value, list) and len(value) == len(targets)
                values = list(value) if fits else [computed(target)] * len(targets)
                for each, own in zip(targets, values, strict=True):
                    self.assign(each, own)
            case ast.Starred(inner):
                self.assign(inner, computed(target))

    def call_own(self, function: Any, arguments: list[Any], keywords: Settings) -> Named | None:
        if not isinstance(function, _Function) or function.node in self._running:
            return None
        takes = function.node.args
        places = [each.arg for each in (*takes.posonlyargs, *takes.args)]
        defaults = [
            *zip(places[::-1], takes.defaults[::-1], strict=False),
            *zip((each.arg for each in takes.kwonlyargs), takes.kw_defaults, strict=True),
        ]
        given = {name: self.value(node) for name, node in defaults if node}
        given |= dict(zip(places, arguments, strict=False)) | keywords
        if takes.kwarg:
            named = {*places, *(each.arg for each in takes.kwonlyargs)}
            given[takes.kwarg.arg] = {x: keywords[x] for x in keywords if x not in named}
        if any(name.startswith("(") for name in keywords):  # a **spread that cannot be read
            self.doubts |= {self.statement}
        return self._run(function, given)

    def _run(self, function: _Function, given: Settings) -> Named:
        self._uncalled.pop(function.node, None)
        caller = self.names, self.statement, self.doubts
        parameters = (x.arg for x in ast.walk(function.node.args) if isinstance(x, ast.arg))
        own = {x: Named(given.get(x, computed(function.node)), self.doubts) for x in parameters}
        self.spend(len(own))
        self.names = function.names.new_child(own)
        self._running.append(function.node)
        self._read_all(function.node.body, self.doubts)
        self._running.pop()
        self.names, self.statement, self.doubts = caller
        return own.get(_RETURNED, Named(None))

    def _read_all(self, statements: Sequence[ast.stmt], around: Doubts) -> None:
        for statement in statements:
            self.statement, self.doubts = statement, around
            self.spend()
            self._read(statement, around)
            around |= self._leaves_early(statement)

    def _leaves_early(self, statement: ast.stmt) -> Doubts:
        """After a return in a branch, all that follows is the other branch."""
        returned = self.names.maps[0].get(_RETURNED)
        return frozenset([statement]) & returned.doubts if returned else frozenset()

    def _read(self, statement: ast.stmt, around: Doubts) -> None:
        match statement:
            case ast.Assign(targets, value):
                result = self.value(value)
                for target in targets:
                    self.assign(target, result)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self.assign(target, self.value(value))
            case ast.AugAssign(target, operator, value):
                self._augment(target, operator, value)
            case ast.Delete(targets):
                for target in (x for x in targets if isinstance(x, ast.Attribute | ast.Subscript)):
                    self.not_followed(self.value(target.value))
            case ast.Expr(value) | ast.Assert(value):
                self.value(value)
            case ast.Return(returned):
                result = self.touched(self.value(returned) if returned else None)
                earlier = self.names.maps[0].get(_RETURNED, Named(None))
                self.names[_RETURNED] = Named(result, self.doubts | earlier.doubts)
            case _:
                self._read_block(statement, around)

    def _read_block(self, statement: ast.stmt, around: Doubts) -> None:
        unsure = around | {statement}
        match statement:
            case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()]), body):
                self._read_all(body, around)
            case ast.If(test, body, orelse) | ast.While(test, body, orelse):
                self.value(test)
                self._read_all([*body, *orelse], unsure)
            case ast.For(target, items, body, orelse) | ast.AsyncFor(target, items, body, orelse):
                self.value(items)
                self.assign(target, computed(statement))
                self._read_all([*body, *orelse], unsure)
            case ast.Match(subject, cases):
                self.value(subject)
                self._read_all([each for case in cases for each in case.body], unsure)
            case ast.Try(body, handlers, orelse, last) | ast.TryStar(body, handlers, orelse, last):
                self._read_all([*body, *orelse], around)
                self._read_all([each for handler in handlers for each in handler.body], unsure)
                self._read_all(last, around)
            case ast.With(contexts, body) | ast.AsyncWith(contexts, body):
                for context in contexts:
                    self.value(context.context_expr)
                    if context.optional_vars:
                        self.assign(context.optional_vars, computed(statement))
                self._read_all(body, around)
            case _:
                self._define(statement, around)

    def _augment(self, target: ast.expr, operator: ast.operator, value: ast.expr) -> None:
        old = self.value(target)
        new = self.joined(old, operator, self.value(value), target)
        if isinstance(new, list):
            self.touched(old)[:] = new
        elif isinstance(new, dict):
            self.touched(old).update(new)
        elif is_changeable(old):
            self.not_followed(old)
        else:
            self.assign(target, new)

    def _define(self, statement: ast.stmt, around: Doubts) -> None:
        match statement:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                self._uncalled[statement] = function = _Function(statement, self.names)
                self.names[name] = Named(function, around)
            case ast.ClassDef(name, _, _, body):
                self.names[name] = Named(computed(statement))
                self.names = self.names.new_child()
                self._read_all(body, around)
                self.names = self.names.parents
            case ast.Import(modules):
                for each in (x for x in modules if not x.name.startswith("quark")):
                    name = each.asname or each.name.partition(".")[0]
                    self.names[name] = Named(Module(computed(statement).why))
            case ast.ImportFrom(_, members):
                self.imported_as |= {x.asname: x.name for x in members if x.asname}
            case ast.Global(names) | ast.Nonlocal(names):  # from here on, they could be anything
                for scope in self.names.maps[1:]:
                    scope.update({x: Named(computed(statement)) for x in names if x in scope})
