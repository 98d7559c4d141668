"""Pure functions from a result to Plotly figures. The browser adds the light or dark theme."""

from dataclasses import dataclass

import plotly.graph_objects as go

from quantbench.result import Result
from quantbench_frontend.figures.accuracy import accuracy_against_latency, accuracy_scale
from quantbench_frontend.figures.batch import latency_by_batch_size, throughput_by_batch_size
from quantbench_frontend.figures.layer_errors import error_by_layer, sensitivity_by_layer
from quantbench_frontend.figures.time_spent import time_by_work
from quantbench_frontend.profiles import side_by_side
from quantbench_frontend.sweep import headline_point


@dataclass(frozen=True)
class Chart:
    """A figure with the words around it."""

    name: str
    title: str
    caption: str
    figure: go.Figure


def charts(result: Result, target: str) -> list[Chart]:
    """One target's charts, without those that would be empty."""
    spread = "the range of its calls" if result.imported_from else "its 95% interval"
    every = [
        Chart(
            "accuracy",
            "Accuracy against latency",
            f"At {headline_point(result, target)}. Up and to the left is better. "
            + accuracy_scale(result, target).caption,
            accuracy_against_latency(result, target),
        ),
        Chart(
            "latency",
            "Latency against batch size",
            f"The median time of one call, with {spread}. Lower is better.",
            latency_by_batch_size(result, target),
        ),
        Chart(
            "throughput",
            "Throughput against batch size",
            f"Samples a second{'' if result.imported_from else ', with the 95% interval'}. "
            "Higher is better.",
            throughput_by_batch_size(result, target),
        ),
    ]
    return [chart for chart in every if chart.figure.data]


def time_charts(result: Result, target: str) -> list[Chart]:
    """One for each point of the sweep that was profiled."""
    return [
        Chart(
            f"time{number or ''}",
            f"One call at {compared.point}",
            "Compute is convolutions and matrix products. Conversions quantize, dequantize, cast "
            "or change the memory layout.",
            time_by_work(compared),
        )
        for number, compared in enumerate(side_by_side(result, target))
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
