"""Latencies alone, for a run whose accuracy is unknown."""

from collections.abc import Sequence

import plotly.graph_objects as go

from quantbench_frontend.figures import parts
from quantbench_frontend.figures.entries import Entry


def latency_bars(entries: Sequence[Entry]) -> go.Figure:
    figure = parts.blank_figure(
        showlegend=False,
        barmode="overlay",
        xaxis={"title": "Median latency (ms)"},
        yaxis={"type": "category", "autorange": "reversed", "showgrid": False},
    )
    timed = [(ms, x) for x in entries if x.timed and (ms := parts.latency_of(x.timed))]
    for latency, entry in sorted(timed, key=lambda pair: pair[0].value):
        figure.add_bar(
            name=(name := parts.literal(entry.name)),
            x=[latency.value],
            y=[name],
            orientation="h",
            error_x=parts.error_bars([latency], entry.look) | {"color": parts.GUIDE},
            marker_color=entry.look.colour,
            hovertext=[parts.in_words(latency, " ms")],
            hovertemplate=parts.HOVER,
        )
    return figure
