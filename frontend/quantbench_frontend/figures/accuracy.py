"""Accuracy against latency, with the limit that a variant has to keep."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import plotly.graph_objects as go

from quantbench.analysis.judgement import deciding_checks
from quantbench.analysis.quality import error_percent
from quantbench.schema.options.metrics import ERRORS, LOWER_IS_BETTER, is_known
from quantbench.schema.options.steps import BASELINE
from quantbench.schema.result import Interval, Quality, Result
from quantbench_frontend import wording
from quantbench_frontend.figures import parts
from quantbench_frontend.figures.entries import Entry


@dataclass(frozen=True)
class Scale:
    """One way to measure accuracy."""

    name: str
    unit: str
    limit: float | None
    read: Callable[[Quality], Interval | None]
    caption: str


def accuracy_scale(entries: Sequence[Entry]) -> Scale:
    """The one that all share. It has no limit unless they share that too."""
    scales = [_scale_on(each.result, each.target) for each in entries]
    if len({each.name for each in scales}) != 1:
        return _CLOSENESS
    return scales[0] if len({x.limit for x in scales}) == 1 else replace(scales[0], limit=None)


def _scale_on(result: Result, target: str) -> Scale:
    """That which decides. Where a rare class does, agreement is drawn without a limit."""
    baseline, limits = result.variant(BASELINE).quality_on(target), result.limits
    main = deciding_checks(baseline, limits)[0].measure if baseline else None
    if baseline and baseline.value is not None and main == baseline.metric and is_known(main or ""):
        caption = f"Bars are 95% intervals; the upright ones are of the drop from {BASELINE}."
        name = wording.metric(baseline.metric or "top1")
        if baseline.metric in LOWER_IS_BETTER:
            unit = "%" if baseline.metric in ERRORS else " points"
            # Negated, so that up is better on every chart.
            return Scale(f"{name} saved", unit, -limits.max_drop, _error_saved, caption)
        name += " accuracy" if name.startswith("Top") else ""
        return Scale(name, "%", baseline.value - limits.max_drop, _share, caption)
    if baseline and baseline.agreement is not None and main != "sqnr":
        name = f"Agreement with {BASELINE}"
        limit = limits.min_agreement if main in ("agreement", "matched-rows") else None
        return Scale(name, "%", limit, _agreement, "Bars are 95% intervals.")
    return replace(_CLOSENESS, limit=100 - error_percent(limits.min_sqnr_db))


def accuracy_against_latency(entries: Sequence[Entry], *, frontier: bool = False) -> go.Figure:
    scale = accuracy_scale(entries)
    figure = parts.blank_figure(yaxis={"title": f"{scale.name} ({scale.unit.strip()})"})
    latencies, points = [], []
    for entry in entries:
        latency = parts.latency_of(entry.timed) if entry.timed else None
        accuracy = scale.read(entry.quality) if entry.quality else None
        if not latency or not accuracy:
            continue
        latencies.append(latency)
        points.append((latency.value, accuracy.value))
        _add_point(figure, entry, latency, accuracy, scale)
    figure.update_xaxes(parts.magnitude_axis("Median latency (ms)", latencies))
    parts.keep_tags_in_sight(figure, latencies, "bottom right")
    if frontier:
        _add_frontier(figure, points)
    if scale.limit is not None:
        name = f"limit, {wording.tenths(scale.limit)}{scale.unit}"
        line = {"width": 1.5, "dash": "dash"}
        figure.add_hline(scale.limit, line=line, name=name, showlegend=True)
    return figure


def frontier_of(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Of latencies with accuracies, those that no other beats in both. The fastest comes first."""
    best: list[tuple[float, float]] = []
    for latency, accuracy in sorted(points, key=lambda point: (point[0], -point[1])):
        if not best or accuracy > best[-1][1]:
            best.append((latency, accuracy))
    return best


def _error_saved(quality: Quality) -> Interval | None:
    drop = quality.drop
    return drop and Interval(value=-drop.value, low=-drop.high, high=-drop.low)


def _share(quality: Quality) -> Interval | None:
    if quality.value is None:
        return None
    if not (drop := quality.drop):
        return parts.around(quality.value, None)
    # The paired interval, which is the one that the limit is judged by.
    baseline = quality.value + drop.value
    low, high = max(baseline - drop.high, 0), min(baseline - drop.low, 100)
    return Interval(value=quality.value, low=low, high=high)


def _agreement(quality: Quality) -> Interval | None:
    if quality.agreement is None:
        return None
    return parts.around(quality.agreement, quality.agreement_interval)


def _closeness(quality: Quality) -> Interval:
    return parts.around(max(100 - error_percent(quality.sqnr_db), 0), None)


_CLOSENESS = Scale(
    f"Closeness to {BASELINE}’s outputs",
    "%",
    None,
    _closeness,
    "Closeness is 100% less the output error. Bars are 95% intervals.",
)


def _add_point(
    figure: go.Figure, entry: Entry, latency: Interval, accuracy: Interval, scale: Scale
) -> None:
    figure.add_scatter(
        name=parts.literal(entry.name),
        x=[latency.value],
        y=[accuracy.value],
        error_x=parts.error_bars([latency], entry.look),
        error_y=parts.error_bars([accuracy], entry.look),
        mode="markers+text",
        marker=parts.marker(entry.marked_look, size=12),
        text=entry.tag,
        textposition=entry.tag_position,
        cliponaxis=False,
        hovertext=[
            f"{scale.name}: {parts.in_words(accuracy, scale.unit, wording.tenths)}<br>"
            f"Latency: {parts.in_words(latency, ' ms')}"
        ],
        hovertemplate=parts.HOVER,
    )


def _add_frontier(figure: go.Figure, points: Sequence[tuple[float, float]]) -> None:
    if best := frontier_of(points):
        latencies, accuracies = zip(*best, (max(points)[0], best[-1][1]), strict=True)
        figure.add_scatter(
            name="frontier",
            x=latencies,
            y=accuracies,
            mode="lines",
            line={"color": parts.GUIDE, "width": 1.5, "dash": "dot", "shape": "hv"},
            hoverinfo="skip",
        )
