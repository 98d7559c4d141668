"""Latency, throughput and speed-up against batch size."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import cycle

import plotly.graph_objects as go

from quantbench.schema.options.steps import BASELINE
from quantbench.schema.result import Interval, Measurement
from quantbench_frontend.figures import parts
from quantbench_frontend.figures.entries import Entry
from quantbench_frontend.views.sweep import describe_setting
from quantbench_frontend.wording import rate_unit

DatasetPlan = Callable[[Measurement], Interval | None]
Line = dict[int, Interval]  # by batch size

_DASHES = ("solid", "dash", "dot", "dashdot", "longdash", "longdashdot")


def latency_by_batch_size(entries: Sequence[Entry]) -> go.Figure:
    return _by_batch_size(entries, parts.latency_of, "Median latency", "ms")


def throughput_by_batch_size(entries: Sequence[Entry]) -> go.Figure:
    return _by_batch_size(entries, _throughput_of, "Throughput", rate_unit(entries[0].result))


def speedup_by_batch_size(entries: Sequence[Entry]) -> go.Figure:
    others = [each for each in entries if each.variant.name != BASELINE]
    figure = _by_batch_size(others, lambda timed: timed.speedup, "Speed-up", "×")
    line = {"color": parts.GUIDE, "width": 1.5, "dash": "dash"}
    figure.add_hline(1, line=line, name=BASELINE, showlegend=True)
    return figure


def _throughput_of(measurement: Measurement) -> Interval | None:
    if measurement.throughput is None:
        return None
    return parts.around(measurement.throughput, measurement.throughput_interval)


def _by_batch_size(entries: Sequence[Entry], read: DatasetPlan, title: str, unit: str) -> go.Figure:
    lines = [(x, setting, line) for x in entries for setting, line in _lines(x, read).items()]
    settings = {setting for _, setting, _ in lines}
    kinds = dict.fromkeys((entry.letter, setting) for entry, setting, _ in lines)
    dashes = dict(zip(kinds, cycle(_DASHES)))
    points = [point for *_, line in lines for point in line.items()]

    figure = parts.blank_figure(
        xaxis={
            "title": "Batch size (samples)",
            "type": "category",
            "categoryarray": [str(size) for size in sorted({size for size, _ in points})],
            "showgrid": False,
        },
        yaxis=parts.magnitude_axis(f"{title} ({unit})", [interval for _, interval in points]),
        # Side by side, since a variant that gains nothing would hide behind the baseline.
        scattermode="group",
        scattergap=0.85,
    )
    for number, (entry, setting, line) in enumerate(lines):
        intervals, look = list(line.values()), entry.look
        figure.add_scatter(
            name=parts.literal(f"{entry.name}, {setting}" if len(settings) > 1 else entry.name),
            x=[str(size) for size in line],
            y=[interval.value for interval in intervals],
            error_y=parts.error_bars(intervals, look),
            mode="lines+markers+text",
            text=[""] * (len(line) - 1) + [entry.letter],  # a single point has no dashes to go by
            textposition="middle right",
            line={"color": look.colour, "width": 2, "dash": dashes[entry.letter, setting]},
            marker=parts.marker(look, size=8),
            offsetgroup=str(number),
            hovertext=[
                f"Batch size {size}: {parts.in_words(interval, f' {unit}')}"
                for size, interval in line.items()
            ],
            hovertemplate=parts.HOVER,
        )
    return figure


def _lines(entry: Entry, read: DatasetPlan) -> dict[str, Line]:
    """One line for each setting of threads and concurrency, in the order of the sweep."""
    lines: dict[str, Line] = defaultdict(dict)
    for measurement in entry.measurements:
        if interval := read(measurement):
            lines[describe_setting(measurement)][measurement.batch_size] = interval
    return {setting: dict(sorted(line.items())) for setting, line in lines.items()}
