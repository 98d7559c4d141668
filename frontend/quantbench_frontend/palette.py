"""The colour and marker that a variant keeps in every table and figure."""

from collections.abc import Iterable
from itertools import cycle
from typing import NamedTuple

from quantbench.result import Result
from quantbench.steps import BASELINE


class Look(NamedTuple):
    colour: str
    symbol: str  # so that colour is never the only difference


# The colours are from Paul Tol's colour-blind-safe schemes: those that show on light and on dark.
_RESERVED = {
    BASELINE: Look("#888888", "circle"),
    "int8": Look("#0077bb", "square"),
    "sparse": Look("#ee7733", "diamond"),
    "sparse-int8": Look("#009988", "triangle-up"),
    "sparse-magnitude": Look("#ee3377", "triangle-down"),
}
_SPARE_COLOURS = ("#33bbee", "#cc3311", "#999933", "#aa4499", "#ddaa33")
# Seven symbols against five colours: no pair repeats within the 32 variants of a run.
_SPARE_SYMBOLS = ("cross", "x", "star", "pentagon", "hourglass", "triangle-left", "triangle-right")


def looks(result: Result) -> dict[str, Look]:
    """By variant name. The commonest presets look the same in every run."""
    return looks_by_name(variant.name for variant in result.variants)


def looks_by_name(names: Iterable[str]) -> dict[str, Look]:
    spare = map(Look, cycle(_SPARE_COLOURS), cycle(_SPARE_SYMBOLS))
    return {name: _RESERVED.get(name) or next(spare) for name in dict.fromkeys(names)}
