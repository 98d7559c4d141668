"""Where the accuracy went, layer by layer."""

from collections.abc import Callable

import plotly.graph_objects as go

from quantbench.schema.result import EXACT_DB, LayerError, Result
from quantbench_frontend import wording
from quantbench_frontend.figures import parts
from quantbench_frontend.palette import looks


def sensitivity_by_layer(result: Result) -> go.Figure:
    return _by_layer(result, lambda error: error.alone_db, "SQNR of the model's output (dB)")


def error_by_layer(result: Result) -> go.Figure:
    return _by_layer(result, lambda error: error.so_far_db, "SQNR of the layer's output (dB)")


def _by_layer(result: Result, read: Callable[[LayerError], float | None], title: str) -> go.Figure:
    steps = [(variant, step) for variant in result.variants for step in variant.steps]
    # Each step lists its layers in running order, and the longest list has the fewest gaps.
    longest_first = sorted((step.errors for _, step in steps), key=len, reverse=True)
    layers = dict.fromkeys(error.layer for errors in longest_first for error in errors)
    place = {layer: number for number, layer in enumerate(layers, start=1)}
    figure = parts.blank_figure(
        xaxis={"title": "Layer, in running order", "showgrid": False, "tickformat": ",d"},
        yaxis={"title": title},
    )
    look_of = looks(result)
    for variant, step in steps:
        known = {each.layer: db for each in step.errors if (db := read(each)) is not None}
        if points := {layer: db for layer, db in known.items() if abs(db) < EXACT_DB}:
            look, is_last = look_of[variant.name], step is variant.steps[-1]
            name = variant.name if len(variant.steps) == 1 else f"{variant.name}: {step.step}"
            figure.add_scatter(
                name=parts.literal(name),
                x=[place[layer] for layer in points],
                y=list(points.values()),
                mode="lines+markers",
                line={"color": look.colour, "width": 1.5, "dash": "solid" if is_last else "dot"},
                marker=parts.marker(look, size=6),
                hovertext=[
                    f"{parts.literal(layer)}: {wording.error(db)} error, {wording.decibels(db)}"
                    for layer, db in points.items()
                ],
                hovertemplate=parts.HOVER,
            )
    return figure
