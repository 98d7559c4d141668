"""Pure functions from a result to Plotly figures. The browser adds the light or dark theme."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from string import ascii_uppercase

import plotly.graph_objects as go

from quantbench.schema.options.steps import BASELINE
from quantbench.schema.result import Result
from quantbench.schema.workloads import workload_named
from quantbench_frontend.figures.accuracy import accuracy_against_latency, accuracy_scale
from quantbench_frontend.figures.entries import Entry, entries_on
from quantbench_frontend.figures.language.divergence import kl_against_size, kl_against_speed
from quantbench_frontend.figures.language.phases import tokens_a_second
from quantbench_frontend.figures.layer_errors import error_by_layer, sensitivity_by_layer
from quantbench_frontend.figures.speed.bars import latency_bars
from quantbench_frontend.figures.speed.batch import (
    latency_by_batch_size,
    speedup_by_batch_size,
    swept,
    throughput_by_batch_size,
)
from quantbench_frontend.figures.speed.spread import common_tail, latency_spread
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


def worth_drawing(every: Iterable[Chart]) -> list[Chart]:
    """A single point compares nothing, and the tables have its figure."""
    return [x for x in every if sum(len(trace.y) for trace in x.figure.data) > 1]


def overview_chart(result: Result) -> Chart | None:
    """All variants on all targets, at the point of the sweep that the table shows."""
    targets = [each for each in result.targets if each.status == "ok"]
    letters = dict(zip(ascii_uppercase if len(targets) > 1 else [""], targets, strict=False))
    every = [x for letter, target in letters.items() for x in entries_on(result, target.id, letter)]
    if not (leading := result.recommended or next((x.timed for x in every if x.timed), None)):
        return None
    point = leading.describe_load()
    entries = [each for each in every if each.timed and each.timed.describe_load() == point]
    bars = "the range of its calls" if result.imported_from else "its 95% interval"
    choices = [Chart("latencies", "Latency", f"At {point}, with {bars}.", latency_bars(entries))]
    if not result.data.random:
        is_language = workload_named(result.workload).language
        choices.insert(0, (_kl_chart if is_language else accuracy_chart)(entries, point))
    if not (chart := next(iter(worth_drawing(choices)), None)):
        return None
    key = ", ".join(f"{letter} is {target.label}" for letter, target in letters.items() if letter)
    return replace(chart, caption=f"{chart.caption} {key}.") if key else chart


def charts(result: Result, target: str) -> list[Chart]:
    """One target's own charts, which follow the overview."""
    entries, point = entries_on(result, target), headline_point(result, target)
    if workload_named(result.workload).language:
        return worth_drawing(_language_charts(entries))
    if not (axis := swept(entries)):
        return worth_drawing([spread_chart(entries, point)])
    spread = "the range of its calls" if result.imported_from else "its 95% interval"
    every = [
        speedup_chart(entries),
        spread_chart(entries, point),
        Chart(
            "latency",
            f"Latency against {axis}",
            f"The median time of one call, with {spread}. Lower is better.",
            latency_by_batch_size(entries),
        ),
        Chart(
            "throughput",
            f"Throughput against {axis}",
            f"{workload_named(result.workload).unit.capitalize()} per second"
            f"{'' if result.imported_from else ', with the 95% interval'}. Higher is better.",
            throughput_by_batch_size(entries),
        ),
    ]
    return worth_drawing(every)


def _hollow(entries: Sequence[Entry]) -> str:
    return " A hollow marker is rejected." if any(x.is_rejected for x in entries) else ""


def _kl_chart(entries: Sequence[Entry], point: str) -> Chart:
    caption = f"At {point}. Down and to the right is better. Bars are 95% intervals."
    figure = kl_against_speed(entries)
    return Chart("kl-speed", "KL against speed", caption + _hollow(entries), figure)


def _language_charts(entries: Sequence[Entry]) -> list[Chart]:
    return [
        Chart(
            "kl-size",
            "KL against size",
            f"Down and to the left is better. Bars are 95% intervals.{_hollow(entries)}",
            kl_against_size(entries),
        ),
        Chart(
            "decode",
            "Decode",
            "Tokens generated per second, with the 95% interval. Higher is better.",
            tokens_a_second(entries, "decode"),
        ),
        Chart(
            "prefill",
            "Prefill",
            "Tokens of a prompt read per second, with the 95% interval. Higher is better.",
            tokens_a_second(entries, "prefill"),
        ),
    ]


def accuracy_chart(entries: Sequence[Entry], point: str, *, frontier: bool = False) -> Chart:
    caption = f"At {point}. Up and to the left is better. {accuracy_scale(entries).caption}"
    figure = accuracy_against_latency(entries, frontier=frontier)
    return Chart("accuracy", "Accuracy against latency", caption + _hollow(entries), figure)


def speedup_chart(entries: Sequence[Entry]) -> Chart:
    bars = "range" if any(each.result.imported_from for each in entries) else "95% interval"
    caption = f"Over {BASELINE} on the same target, with the {bars}. Higher is better."
    return Chart(
        "speedup", f"Speed-up against {swept(entries)}", caption, speedup_by_batch_size(entries)
    )


def spread_chart(entries: Sequence[Entry], point: str) -> Chart:
    caption = (
        f"At {point}. A box holds the middle half of the calls. Its whiskers reach from the "
        f"fastest to {common_tail(entries) or 'the slowest'}."
    )
    return Chart("spread", "Distribution of latency", caption, latency_spread(entries))


def time_charts(profiled: Sequence[SideBySide]) -> list[Chart]:
    """One for each point of the sweep that was profiled."""
    return worth_drawing(
        Chart(
            f"time{number or ''}",
            f"One call at {compared.point}",
            "Compute is Conv, MatMul and Gemm. Conversions quantize, dequantize, cast "
            "or change the memory layout.",
            time_by_work(compared),
        )
        for number, compared in enumerate(profiled)
    )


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
            "20 dB is an error of 10%, and 40 dB one of 1%.",
            error_by_layer(result),
        ),
    ]
    return worth_drawing(every)
