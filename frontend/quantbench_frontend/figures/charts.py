"""Pure functions from a result to Plotly figures. The browser adds the light or dark theme."""

from collections.abc import Sequence
from dataclasses import dataclass

import plotly.graph_objects as go

from quantbench.schema.options.steps import BASELINE
from quantbench.schema.result import Result
from quantbench.schema.workloads import workload_named
from quantbench_frontend.figures.accuracy import accuracy_against_latency, accuracy_scale
from quantbench_frontend.figures.batch import (
    latency_by_batch_size,
    speedup_by_batch_size,
    throughput_by_batch_size,
)
from quantbench_frontend.figures.entries import Entry, entries_on
from quantbench_frontend.figures.language.divergence import kl_against_size, kl_against_speed
from quantbench_frontend.figures.language.phases import tokens_a_second
from quantbench_frontend.figures.layer_errors import error_by_layer, sensitivity_by_layer
from quantbench_frontend.figures.spread import common_tail, latency_spread
from quantbench_frontend.figures.time_spent import time_by_work
from quantbench_frontend.views.profiles import SideBySide
from quantbench_frontend.views.sweep import headline_point


@dataclass(frozen=True)
class Chart:
    """A figure with the words around it."""

    name: str
    title: str
    caption: str
    figure: go.Figure

    @property
    def rows(self) -> int:
        """How many names stand along its upright axis, if that holds names."""
        is_named = self.figure.layout.yaxis.type == "category"
        return len({name for trace in self.figure.data for name in trace.y}) if is_named else 0


def charts(result: Result, target: str) -> list[Chart]:
    """One target's charts, without those that would be empty."""
    entries, point = entries_on(result, target), headline_point(result, target)
    if workload_named(result.workload).language:
        return [chart for chart in language_charts(entries, point) if chart.figure.data]
    spread = "the range of its calls" if result.imported_from else "its 95% interval"
    every = [
        accuracy_chart(entries, point),
        speedup_chart(entries),
        spread_chart(entries, point),
        Chart(
            "latency",
            "Latency against batch size",
            f"The median time of one call, with {spread}. Lower is better.",
            latency_by_batch_size(entries),
        ),
        Chart(
            "throughput",
            "Throughput against batch size",
            f"Samples a second{'' if result.imported_from else ', with the 95% interval'}. "
            "Higher is better.",
            throughput_by_batch_size(entries),
        ),
    ]
    return [chart for chart in every if chart.figure.data]


def language_charts(entries: Sequence[Entry], point: str) -> list[Chart]:
    bars = "Bars are 95% intervals."
    return [
        Chart(
            "kl-size",
            "KL against size",
            f"Down and to the left is better. {bars}",
            kl_against_size(entries),
        ),
        Chart(
            "kl-speed",
            "KL against speed",
            f"At {point}. Down and to the right is better. {bars}",
            kl_against_speed(entries),
        ),
        Chart(
            "decode",
            "Decode",
            "Tokens written a second, with the 95% interval. Higher is better.",
            tokens_a_second(entries, "decode"),
        ),
        Chart(
            "prefill",
            "Prefill",
            "Tokens of a prompt read a second, with the 95% interval. Higher is better.",
            tokens_a_second(entries, "prefill"),
        ),
    ]


def accuracy_chart(entries: Sequence[Entry], point: str, *, frontier: bool = False) -> Chart:
    caption = f"At {point}. Up and to the left is better. {accuracy_scale(entries).caption}"
    figure = accuracy_against_latency(entries, frontier=frontier)
    return Chart("accuracy", "Accuracy against latency", caption, figure)


def speedup_chart(entries: Sequence[Entry]) -> Chart:
    bars = "range" if any(each.result.imported_from for each in entries) else "95% interval"
    caption = f"Over {BASELINE} on the same target, with the {bars}. Higher is better."
    return Chart("speedup", "Speed-up against batch size", caption, speedup_by_batch_size(entries))


def spread_chart(entries: Sequence[Entry], point: str) -> Chart:
    caption = (
        f"At {point}. A box holds the middle half of the calls. Its whiskers reach from the "
        f"fastest to {common_tail(entries) or 'the slowest'}."
    )
    return Chart("spread", "Distribution of latency", caption, latency_spread(entries))


def time_charts(profiled: Sequence[SideBySide]) -> list[Chart]:
    """One for each point of the sweep that was profiled."""
    return [
        Chart(
            f"time{number or ''}",
            f"One call at {compared.point}",
            "Compute is convolutions and matrix products. Conversions quantize, dequantize, cast "
            "or change the memory layout.",
            time_by_work(compared),
        )
        for number, compared in enumerate(profiled)
    ]


def layer_charts(result: Result) -> list[Chart]:
    """The charts of the variants' errors, which belong to no one target."""
    every = [
        Chart(
            "sensitivity",
            "Sensitivity",
            "How close the model stays to float32 when only this layer is changed. "
            "The lowest layers do the most harm.",
            sensitivity_by_layer(result),
        ),
        Chart(
            "error",
            "Error along the network",
            "How close each layer's output is to float32's when all are changed. "
            "Each 6 dB halves the error.",
            error_by_layer(result),
        ),
    ]
    return [chart for chart in every if chart.figure.data]
