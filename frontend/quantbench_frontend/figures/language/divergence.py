"""A language model's KL from fp32, against its size and against its speed."""

from collections.abc import Callable, Sequence

import plotly.graph_objects as go

from quantbench.schema.options.steps import BASELINE
from quantbench.schema.result import Interval
from quantbench_frontend import wording
from quantbench_frontend.figures import parts
from quantbench_frontend.figures.entries import Entry


def kl_against_size(entries: Sequence[Entry]) -> go.Figure:
    def megabytes(entry: Entry) -> Interval | None:
        return parts.around(size / 1e6, None) if (size := entry.variant.size_bytes) else None

    return _kl_against(entries, megabytes, "Size", "MB")


def kl_against_speed(entries: Sequence[Entry]) -> go.Figure:
    def rate(entry: Entry) -> Interval | None:
        return entry.timed.throughput_interval if entry.timed else None

    return _kl_against(entries, rate, "Speed", "tokens/s")


def _kl_against(
    entries: Sequence[Entry], read: Callable[[Entry], Interval | None], title: str, unit: str
) -> go.Figure:
    figure, across, upright = parts.blank_figure(), [], []
    for entry in entries:
        kl = entry.quality.intervals.get("kl") if entry.quality else None
        if not (kl and (x := read(entry))):
            continue
        across.append(x)
        upright.append(kl)
        figure.add_scatter(
            name=parts.literal(entry.name),
            x=[x.value],
            y=[kl.value],
            error_x=parts.error_bars([x], entry.look),
            error_y=parts.error_bars([kl], entry.look),
            mode="markers+text",
            marker=parts.marker(entry.marked_look, size=12),
            text=entry.tag,
            textposition=entry.tag_position,
            cliponaxis=False,
            hovertext=[
                f"KL: {parts.in_words(kl, '', wording.divergence)}<br>"
                f"{title}: {parts.in_words(x, f' {unit}')}"
            ],
            hovertemplate=parts.HOVER,
        )
    figure.update_xaxes(parts.magnitude_axis(f"{title} ({unit})", across))
    parts.keep_tags_in_sight(figure, across, "top right")
    figure.update_yaxes(title=f"KL from {BASELINE} (nats per token)", rangemode="tozero")
    if upright and len(limits := {each.result.limits.most_kl for each in entries}) == 1:
        limit, line = limits.pop(), {"width": 1.5, "dash": "dash"}
        figure.add_hline(limit, line=line, name=f"limit, {limit:g}", showlegend=True)
        figure.update_yaxes(range=[0, 1.1 * max(limit, *(each.high for each in upright))])
    return figure
