"""A loss curve small enough for a line of text."""

import math
from collections.abc import Sequence

_BARS = "▁▂▃▄▅▆▇█"


def sparkline(losses: Sequence[float]) -> str:
    """The points of an SVG polyline, 100 wide and 20 high."""
    step = 100 / max(len(losses) - 1, 1)
    return " ".join(f"{n * step:.1f},{20 - 20 * y:.1f}" for n, y in enumerate(_heights(losses)))


def in_characters(losses: Sequence[float], most: int = 16) -> str:
    heights = _heights(losses[:: math.ceil(len(losses) / most) or 1])
    return "".join(_BARS[round(height * (len(_BARS) - 1))] for height in heights)


def _heights(losses: Sequence[float]) -> list[float]:
    low, high = min(losses, default=0), max(losses, default=0)
    return [(loss - low) / (high - low) if high > low else 0.5 for loss in losses]
