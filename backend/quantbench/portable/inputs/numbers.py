"""Numbers as they are written in cells."""

import math
import re

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"}
_TRUTHS = {"true": 1.0, "false": 0.0}
_GROUPING = " '’\u00a0\u202f"
_MARKS: dict[str, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}
_PATTERNS = {
    name: re.compile(
        rf"[-+]?(?=[{mark}]?\d)(?:[1-9]\d{{0,2}}(?:[{other}{_GROUPING}]\d{{3}})+|\d*)"
        rf"(?:[{mark}]\d*)?(?:e[-+]?\d+)?|[-+]?inf(?:inity)?",
        re.ASCII,
    )
    for name, (mark, other) in _MARKS.items()
}


def number_in(cell: str, decimal: str) -> float | None:
    """NaN for a missing value, and None for what is no number."""
    text = cell.lower().replace("−", "-")
    if text in _MISSING or text in _TRUTHS:
        return _TRUTHS.get(text, math.nan)
    if not _PATTERNS[decimal].fullmatch(text):
        return None
    mark, other = _MARKS[decimal]
    return float(text.translate(dict.fromkeys(map(ord, other + _GROUPING))).replace(mark, "."))
