"""A schedule's series over its runs."""

from collections import defaultdict
from collections.abc import Sequence

import plotly.graph_objects as go

from quantbench.analysis.regressions.change_points import change_points
from quantbench.analysis.regressions.series import Figures, Quantity
from quantbench.protocol.monitoring import HistoryEntry
from quantbench.schema.options.metrics import ERRORS
from quantbench.schema.result import Interval
from quantbench_frontend import wording
from quantbench_frontend.figures import parts
from quantbench_frontend.figures.charts import Chart
from quantbench_frontend.palette import Look, looks_by_name

AXES: dict[Quantity, tuple[str, str]] = {
    "latency": ("Median latency", "ms"),
    "throughput": ("Throughput", "samples/s"),
    "accuracy": ("Accuracy", "%"),
    "memory": ("Peak memory", "MB"),
    "size": ("File size", "MB"),
}
_MOST_CHARTS = 24
_LONGEST_MARK = 28

Line = list[tuple[HistoryEntry, Figures]]


def history_charts(
    entries: Sequence[HistoryEntry], quantity: Quantity, least: float
) -> list[Chart]:
    """One for each target, device and setting. `entries` are oldest first."""
    groups: dict[tuple[str, str], dict[str, Line]] = defaultdict(lambda: defaultdict(list))
    for entry in entries:
        for key, figures in entry.series.items():
            if figures.value(quantity) is not None:
                threads = wording.plural(figures.point.threads or 1, "thread")
                title = f"{figures.target} at {figures.point.describe_load()}, {threads}"
                groups[title, figures.device][key].append((entry, figures))
    looks = looks_by_name(x.variant for entry in entries for x in entry.series.values())
    return [
        Chart(
            f"history{number}",
            title,
            device,
            _figure(entries, list(lines.values()), quantity, least, looks),
        )
        for number, ((title, device), lines) in enumerate(list(groups.items())[-_MOST_CHARTS:])
    ]


def lone_figures(entry: HistoryEntry, quantity: Quantity) -> list[tuple[str, str, str]]:
    """In place of charts of one point: each series, what was measured of it, and the value."""
    return [
        (each.title, _axis_title(each, quantity), parts.in_words(_interval(each, quantity), ""))
        for each in entry.series.values()
        if each.value(quantity) is not None
    ]


def _axis_title(figures: Figures, quantity: Quantity) -> str:
    title, unit = AXES[quantity]
    if quantity == "accuracy" and (metric := figures.metric):
        title = "Agreement with fp32" if metric == "agreement" else wording.metric(metric)
        title, unit = ("SQNR", "dB") if metric == "sqnr" else (title, unit)
        unit = "the labels’ unit" if metric in ERRORS else unit
        unit = "lower is better" if metric == "perplexity" else unit
    return f"{title} ({unit})"


def _figure(
    entries: Sequence[HistoryEntry],
    lines: Sequence[Line],
    quantity: Quantity,
    least: float,
    looks: dict[str, Look],
) -> go.Figure:
    title = _axis_title(lines[0][-1][1], quantity)
    every = [_interval(figures, quantity) for line in lines for _, figures in line]
    figure = parts.blank_figure(
        xaxis={
            "title": "Run",
            "type": "category",
            "categoryarray": [str(each.run_id) for each in entries],
            "showgrid": False,
            "nticks": 12,
        },
        yaxis={"title": title}
        if quantity == "accuracy"
        else parts.magnitude_axis(title, [x for x in every if x.value]),
    )
    for line in lines:
        _add_line(figure, line, quantity, least, looks[line[0][1].variant])
    for place, entry in enumerate(entries):
        if entry.changes:
            _add_mark(figure, place - 0.5, entry.changes)
    return figure


def _add_line(figure: go.Figure, line: Line, quantity: Quantity, least: float, look: Look) -> None:
    intervals = [_interval(figures, quantity) for _, figures in line]
    values = [each.value for each in intervals]
    shifts = change_points(values, least) if min(values) > 0 else []
    figure.add_scatter(
        name=parts.literal(line[0][1].variant),
        x=[str(entry.run_id) for entry, _ in line],
        y=values,
        error_y=parts.error_bars(intervals, look),
        mode="lines+markers",
        line={"color": look.colour, "width": 1.5},
        marker=parts.marker(look, size=7)
        | {"size": [15 if x in shifts else 7 for x in range(len(line))]},
        customdata=["" if entry.is_deleted else f"/runs/{entry.run_id}" for entry, _ in line],
        hovertext=[
            f"Run {entry.run_id}{' (deleted)' * entry.is_deleted}, version {entry.model_version}, "
            f"{wording.moment(entry.at)}<br>"
            f"{parts.in_words(interval, '')}{', a change point' if place in shifts else ''}"
            f"{'' if figures.is_calm else ', disturbed by other work'}"
            for place, ((entry, figures), interval) in enumerate(zip(line, intervals, strict=True))
        ],
        hovertemplate=parts.HOVER,
    )


def _add_mark(figure: go.Figure, x: float, changes: Sequence[str]) -> None:
    name, _, new = changes[0].partition(" → ")
    words = f"{name.rpartition(' ')[0]} {new}".replace("model version ", "v") if new else name
    figure.add_shape(
        type="line",
        x0=x,
        x1=x,
        yref="paper",
        y0=0,
        y1=1,
        line={"color": "#888888", "width": 1, "dash": "dot"},
    )
    figure.add_annotation(
        x=x,
        yref="paper",
        y=0,
        xanchor="left",
        yanchor="bottom",
        textangle=-90,
        showarrow=False,
        text=parts.literal(words[:_LONGEST_MARK]),
        hovertext="<br>".join(map(parts.literal, changes)),
    )


def _interval(figures: Figures, quantity: Quantity) -> Interval:
    if isinstance(known := getattr(figures, quantity), Interval):
        return known
    return parts.around(known / (1e6 if AXES[quantity][1] == "MB" else 1), None)
