"""Tokens a second in each phase of a language model, at every point of the sweep."""

from collections.abc import Sequence

import plotly.graph_objects as go

from quantbench.schema.result import Phase
from quantbench_frontend.figures import parts
from quantbench_frontend.figures.entries import Entry
from quantbench_frontend.wording import plural


def tokens_a_second(entries: Sequence[Entry], phase: Phase) -> go.Figure:
    figure = parts.blank_figure(
        xaxis={"type": "category"}, yaxis={"title": "Tokens/s", "rangemode": "tozero"}
    )
    for entry in entries:
        rates = {
            "<br>".join(
                [
                    *(f"{name} {size}" for name, size in each.axes.items()),
                    f"batch {each.batch_size}, {plural(each.threads or 1, 'thread')}",
                ]
            ): each.throughput_interval
            for each in entry.measurements
            if each.phase == phase and each.throughput_interval
        }
        if rates:
            bars = parts.error_bars(list(rates.values()), entry.look) | {"color": parts.GUIDE}
            figure.add_bar(
                name=parts.literal(entry.marked_name),
                x=list(map(str, rates)),
                y=[each.value for each in rates.values()],
                error_y=bars,
                marker_color=entry.look.colour,
                marker_pattern_shape="/" if entry.is_rejected else "",
                hovertext=[parts.in_words(each, " tokens/s") for each in rates.values()],
                hovertemplate=parts.HOVER,
            )
    return figure
