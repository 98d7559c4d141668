"""Latency, throughput and speed-up against batch size, or whatever else was swept."""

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

Reader = Callable[[Measurement], Interval | None]
Line = dict[str, Interval]  # by its place along the axis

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


def swept(entries: Sequence[Entry]) -> str | None:
    """What the points of a line differ in. None if there would be only one."""
    if any(len({x.batch_size for x in each.measurements}) > 1 for each in entries):
        return "batch size"
    return "setting" if any(len(each.measurements) > 1 for each in entries) else None


def _by_batch_size(entries: Sequence[Entry], read: Reader, title: str, unit: str) -> go.Figure:
    by_size = swept(entries) != "setting"
    lines = [
        (entry, setting, line)
        for entry in entries
        for setting, line in _lines(entry, read, by_size=by_size).items()
    ]
    settings = {setting for _, setting, _ in lines}
    kinds = dict.fromkeys((entry.letter, setting) for entry, setting, _ in lines)
    dashes = dict(zip(kinds, cycle(_DASHES)))
    points = [point for *_, line in lines for point in line.items()]
    places = list(dict.fromkeys(place for place, _ in points))

    figure = parts.blank_figure(
        xaxis={
            "title": "Batch size (samples)" if by_size else None,
            "type": "category",
            "categoryarray": sorted(places, key=int) if by_size else places,
            "showgrid": False,
        },
        yaxis=parts.magnitude_axis(f"{title} ({unit})", [interval for _, interval in points]),
        # Side by side, since a variant that gains nothing would hide behind the baseline.
        scattermode="group",
        scattergap=0.85,
    )
    for number, (entry, setting, line) in enumerate(lines):
        intervals, look = list(line.values()), entry.marked_look
        figure.add_scatter(
            name=parts.literal(entry.marked_name + f", {setting}" * (len(settings) > 1)),
            x=list(line),
            y=[interval.value for interval in intervals],
            error_y=parts.error_bars(intervals, look),
            mode="lines+markers+text",
            text=[""] * (len(line) - 1) + [entry.letter],  # a single point has no dashes to go by
            textposition="middle right",
            line={"color": look.colour, "width": 2, "dash": dashes[entry.letter, setting]},
            marker=parts.marker(look, size=8),
            offsetgroup=str(number),
            hovertext=[
                f"{'Batch size ' * by_size}{place}: {parts.in_words(interval, f' {unit}')}"
                for place, interval in line.items()
            ],
            hovertemplate=parts.HOVER,
        )
    return figure


def _lines(entry: Entry, read: Reader, *, by_size: bool) -> dict[str, Line]:
    """By size, there is one for each setting of threads, concurrency and axes."""
    lines: dict[str, Line] = defaultdict(dict)
    for timed in sorted(entry.measurements, key=lambda each: each.batch_size):
        if interval := read(timed):
            setting = describe_setting(timed)
            if by_size:
                lines[setting][str(timed.batch_size)] = interval
            else:
                lines[""][parts.literal(setting)] = interval
    return lines
