"""Latency and throughput against batch size."""

from collections import defaultdict
from collections.abc import Callable
from itertools import cycle

import plotly.graph_objects as go

from quantbench.result import Interval, Measurement, Result, VariantResult
from quantbench_frontend.figures import parts
from quantbench_frontend.palette import looks
from quantbench_frontend.sweep import describe_setting, measurements_on
from quantbench_frontend.wording import rate_unit

Reading = Callable[[Measurement], Interval | None]
Line = dict[int, Interval]  # by batch size

_DASHES = ("solid", "dash", "dot", "dashdot", "longdash")


def latency_by_batch_size(result: Result, target: str) -> go.Figure:
    return _by_batch_size(result, target, parts.latency_of, "Median latency", "ms")


def throughput_by_batch_size(result: Result, target: str) -> go.Figure:
    return _by_batch_size(result, target, _throughput_of, "Throughput", rate_unit(result))


def _throughput_of(measurement: Measurement) -> Interval | None:
    if measurement.throughput is None:
        return None
    return parts.around(measurement.throughput, measurement.throughput_interval)


def _by_batch_size(result: Result, target: str, read: Reading, title: str, unit: str) -> go.Figure:
    lines = {variant.name: _lines(variant, target, read) for variant in result.variants}
    settings = dict.fromkeys(setting for by_setting in lines.values() for setting in by_setting)
    dashes = dict(zip(settings, cycle(_DASHES)))
    points = [point for each in lines.values() for line in each.values() for point in line.items()]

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
    for name, look in looks(result).items():
        for setting, line in lines[name].items():
            intervals = list(line.values())
            figure.add_scatter(
                name=parts.literal(f"{name}, {setting}" if len(settings) > 1 else name),
                x=[str(size) for size in line],
                y=[interval.value for interval in intervals],
                error_y=parts.error_bars(intervals, look),
                mode="lines+markers",
                line={"color": look.colour, "width": 2, "dash": dashes[setting]},
                marker=parts.marker(look, size=8),
                offsetgroup=str(len(figure.data)),
                hovertext=[
                    f"Batch size {size}: {parts.in_words(interval, f' {unit}')}"
                    for size, interval in line.items()
                ],
                hovertemplate=parts.HOVER,
            )
    return figure


def _lines(variant: VariantResult, target: str, read: Reading) -> dict[str, Line]:
    """One line for each setting of threads and concurrency, in the order of the sweep."""
    lines: dict[str, Line] = defaultdict(dict)
    for measurement in measurements_on(variant, target):
        if interval := read(measurement):
            lines[describe_setting(measurement)][measurement.batch_size] = interval
    return {setting: dict(sorted(line.items())) for setting, line in lines.items()}
