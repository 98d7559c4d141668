"""The places in pasted code that were not followed exactly, and so must be told."""

import ast
from collections.abc import Iterable

from quantbench.importers.quark.values import Settings, Unread, all_within

Doubts = frozenset[ast.stmt]

_BRANCH = "conditions are not evaluated, so every branch was applied, in order"
_LOOP = "loops are not run, so its body was applied once"
_BLOCKS = {
    ast.If: ("if", _BRANCH),
    ast.Match: ("match", _BRANCH),
    ast.Try: ("try", _BRANCH),
    ast.TryStar: ("try", _BRANCH),
    ast.For: ("for", _LOOP),
    ast.AsyncFor: ("for", _LOOP),
    ast.While: ("while", _LOOP),
    ast.FunctionDef: ("function", "no call of it was found, so it was applied last"),
    ast.AsyncFunctionDef: ("function", "no call of it was found, so it was applied last"),
}
_NOT_FOLLOWED = "it may change the configuration, in a way that only running it would show"
_MOST_TOLD = 100


class Ledger:
    """A doubt counts only if what it touches ends up in the configuration."""

    def __init__(self, source: str) -> None:
        self._lines = source.split("\n")
        self._touched: dict[int, tuple[object, set[ast.stmt]]] = {}  # which keeps the ids apart
        self._anywhere: set[ast.stmt] = set()

    def touch(self, value: object, doubts: Iterable[ast.stmt]) -> None:
        self._touched.setdefault(id(value), (value, set()))[1].update(doubts)

    def touch_anything(self, statement: ast.stmt) -> None:
        self._anywhere.add(statement)

    def of(self, value: object) -> Doubts:
        known = (self._touched.get(id(each)) for each in all_within(value))
        return frozenset().union(*(doubts for _, doubts in filter(None, known)))

    def on(self, config: object) -> Settings:
        """As keys that no translation takes."""
        doubts = self.of(config) | self._anywhere
        ordered = sorted(doubts, key=lambda each: (each.lineno, each.col_offset))
        told: Settings = dict(map(self._described, ordered[:_MOST_TOLD]))
        if more := ordered[_MOST_TOLD:]:
            told[f"{len(more)} more from line {more[0].lineno} on"] = Unread(_NOT_FOLLOWED)
        return told

    def _described(self, statement: ast.stmt) -> tuple[str, Unread]:
        if block := _BLOCKS.get(type(statement)):
            return f"the {block[0]} at line {statement.lineno}", Unread(block[1])
        text = self._lines[statement.lineno - 1].strip()
        return f"line {statement.lineno}, {text:.60}", Unread(_NOT_FOLLOWED)
