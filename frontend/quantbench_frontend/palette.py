"""The colour and marker that a variant keeps in every table and figure."""

import zlib
from collections.abc import Iterable
from itertools import product, starmap
from typing import NamedTuple

from quantbench.schema.options.steps import BASELINE
from quantbench.schema.result import Result


class Look(NamedTuple):
    colour: str
    symbol: str  # so that colour is never the only difference


# From Paul Tol's colour-blind-safe schemes: those that show on light and on dark.
_BLUE, _CYAN, _TEAL, _ORANGE, _RED = "#0077bb", "#33bbee", "#009988", "#ee7733", "#cc3311"
_MAGENTA, _OLIVE, _PURPLE, _YELLOW = "#ee3377", "#999933", "#aa4499", "#ddaa33"

_PRESETS = {
    BASELINE: Look("#888888", "circle"),
    "int8": Look(_BLUE, "square"),
    "int8-dynamic": Look(_CYAN, "cross"),
    "int8-pow2": Look(_TEAL, "x"),
    "int8-adaround": Look(_CYAN, "star"),
    "int4": Look(_PURPLE, "pentagon"),
    "int4-adaround": Look(_MAGENTA, "star"),
    "sparse": Look(_ORANGE, "diamond"),
    "sparse-magnitude": Look(_MAGENTA, "triangle-down"),
    "sparse-finetuned": Look(_RED, "triangle-left"),
    "sparse-int8": Look(_TEAL, "triangle-up"),
    "sparse-fp16": Look(_YELLOW, "triangle-right"),
    "fp16": Look(_OLIVE, "hourglass"),
    "bf16": Look(_YELLOW, "triangle-up"),
    "bfp16": Look(_RED, "hourglass"),
    "auto": Look(_OLIVE, "cross"),
}
# Those of the default variants are left out, since they stand beside nearly every recipe.
_COLOURS = (_CYAN, _RED, _OLIVE, _PURPLE, _YELLOW, _TEAL, _MAGENTA)
_TRIANGLES = ("triangle-up", "triangle-down", "triangle-left", "triangle-right")
_SYMBOLS = ("cross", "x", "star", "pentagon", "hourglass", *_TRIANGLES)
_SPARE = [x for x in starmap(Look, product(_COLOURS, _SYMBOLS)) if x not in _PRESETS.values()]


def look_of_name(name: str) -> Look:
    """The same in every run and on every page."""
    return _PRESETS.get(name) or _SPARE[zlib.crc32(name.encode(errors="replace")) % len(_SPARE)]


def looks(result: Result) -> dict[str, Look]:
    return looks_by_name(variant.name for variant in result.variants)


def looks_by_name(names: Iterable[str]) -> dict[str, Look]:
    """Where two recipes would look alike, the later takes another symbol and keeps its colour."""
    found: dict[str, Look] = {}
    for name in dict.fromkeys(names):
        own = look_of_name(name)
        choices = [own, *sorted(_SPARE, key=lambda each: each.colour != own.colour)]
        found[name] = next((each for each in choices if each not in found.values()), own)
    return found
