"""What the figures share."""

import html
import math
from collections.abc import Callable, Sequence
from typing import Any

import plotly.graph_objects as go

from quantbench.schema.result import Interval, Measurement
from quantbench_frontend import wording
from quantbench_frontend.palette import Look

# The text is passed as data, since Plotly expands whatever is pasted into a template.
HOVER = "<b>%{fullData.name}</b><br>%{hovertext}<extra></extra>"

GUIDE = "#888888"  # for lines that are no data

_WIDEST_LINEAR_RATIO = 30
_LONGEST_BAR = 2  # over the largest value
_MOST_FINE_DECADES, _MOST_TICKS = 2.4, 5


def literal(text: str) -> str:
    """Keep a user's text as text. Plotly reads tags and `%{…}` in it, but not `&quot;`."""
    return html.escape(text, quote=False).replace("%", "&#37;")


def blank_figure(**layout: Any) -> go.Figure:
    return go.Figure(layout={"template": {}, "showlegend": True, **layout})


def marker(look: Look, size: int) -> dict[str, Any]:
    outline = {"line": {"width": 2}} if look.symbol.endswith("-open") else {}
    return {"color": look.colour, "symbol": look.symbol, "size": size, **outline}


def error_bars(intervals: Sequence[Interval], look: Look) -> dict[str, Any]:
    return {
        "array": [interval.high - interval.value for interval in intervals],
        "arrayminus": [interval.value - interval.low for interval in intervals],
        "color": look.colour,
        "thickness": 1.5,
        "width": 4,
    }


def magnitude_axis(title: str, intervals: Sequence[Interval]) -> dict[str, Any]:
    """From zero, so that lengths compare; logarithmic where that would flatten the small values."""
    values = [interval.value for interval in intervals]
    if values and max(values) > _WIDEST_LINEAR_RATIO * min(values):
        # At 1, 2 and 5, or at some powers of ten: Plotly's own choice crowds a narrow chart.
        ends = [x for each in intervals for x in (each.low, each.high) if x > 0]  # the bars' too
        decades = math.log10(max(ends) / min(ends))
        ticks = "D2" if decades < _MOST_FINE_DECADES else math.ceil(decades / _MOST_TICKS)
        log = {"type": "log", "dtick": ticks, "minorloglabels": "complete"}
        return {"title": f"{title}, log scale", **log}
    axis = {"title": title, "type": "linear", "rangemode": "tozero"}
    longest = _LONGEST_BAR * max(values, default=0)
    if any(each.high > longest for each in intervals):  # it would flatten all the others
        return axis | {"range": [0, longest]}
    return axis


def keep_tags_in_sight(figure: go.Figure, across: Sequence[Interval], instead: str) -> None:
    """Move those that stand left of a point near the axis, where they would run off the chart."""
    near = 0.4 * max((each.high for each in across), default=0)
    for trace in figure.data:
        if trace.textposition == "top left" and trace.x[0] < near:
            trace.textposition = instead


def around(value: float, interval: Interval | None) -> Interval:
    """The value with the interval's bounds, or with no width where there is no interval."""
    low, high = (interval.low, interval.high) if interval else (value, value)
    return Interval(value=value, low=low, high=high)


def latency_of(measurement: Measurement) -> Interval | None:
    latency = measurement.latency_ms
    return around(latency.p50, measurement.latency_interval_ms) if latency else None


def in_words(interval: Interval, unit: str, write: Callable[[float], str] = wording.number) -> str:
    figure = f"{write(interval.value)}{unit}"
    has_width = interval.low < interval.high
    return f"{figure} ({wording.bounds(interval, write)})" if has_width else figure
