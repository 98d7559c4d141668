"""How the times of single calls are distributed."""

from collections.abc import Sequence

import numpy as np
import plotly.graph_objects as go

from quantbench.schema.result import Measurement
from quantbench_frontend import wording
from quantbench_frontend.figures import parts
from quantbench_frontend.figures.entries import Entry


def common_tail(entries: Sequence[Entry]) -> str | None:
    """The highest percentile that each has enough calls for."""
    latencies = [timed.latency_ms for _, timed in _with_calls(entries)]
    return next((p for p in ("p99", "p95", "p90") if all(getattr(x, p) for x in latencies)), None)


def latency_spread(entries: Sequence[Entry]) -> go.Figure:
    figure = parts.blank_figure(
        showlegend=False, yaxis={"type": "category", "autorange": "reversed", "showgrid": False}
    )
    tail, ends = common_tail(entries), []
    for entry, timed in _with_calls(entries):
        calls = [ms for load in timed.raw_ms for turn in load for ms in turn]
        fastest, low, median, high, slowest = np.percentile(calls, [0, 25, 50, 75, 100]).tolist()
        end = max(getattr(timed.latency_ms, tail), high) if tail else slowest
        ends += [parts.around(fastest, None), parts.around(end, None)]
        name = parts.literal(entry.marked_name)
        box = {"lowerfence": fastest, "q1": low, "median": median, "q3": high, "upperfence": end}
        figure.add_box(
            name=name,
            y=[name],
            orientation="h",
            marker={"color": entry.look.colour},
            line={"width": 1.5},
            hoverinfo="skip",
            **{part: [ms] for part, ms in box.items()},
        )
        # Plotly's own hover label would call the whiskers min and max.
        figure.add_scatter(
            name=name,
            x=[median],
            y=[name],
            mode="markers",
            marker=parts.marker(entry.look, size=7),
            hovertext=[
                f"{wording.plural(len(calls), 'call')}. Half took {wording.number(low)} to "
                f"{wording.milliseconds(high)}.<br>The slowest: {wording.milliseconds(slowest)}"
            ],
            hovertemplate=parts.HOVER,
        )
    figure.update_xaxes(parts.magnitude_axis("Time of one call (ms)", ends))
    return figure


def _with_calls(entries: Sequence[Entry]) -> list[tuple[Entry, Measurement]]:
    return [(each, each.timed) for each in entries if each.timed and each.timed.raw_ms]
