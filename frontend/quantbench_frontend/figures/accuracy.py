"""Accuracy against latency, with the limit that a variant has to keep."""

from collections.abc import Callable
from dataclasses import dataclass

import plotly.graph_objects as go

from quantbench.result import ERRORS, EXACT_DB, Interval, Quality, Result
from quantbench.steps import BASELINE
from quantbench_frontend import wording
from quantbench_frontend.figures import parts
from quantbench_frontend.palette import Look, looks
from quantbench_frontend.sweep import headline


@dataclass(frozen=True)
class Scale:
    """One way to measure accuracy."""

    name: str
    unit: str
    limit: float
    read: Callable[[Quality], Interval | None]
    caption: str


def accuracy_scale(result: Result, target: str) -> Scale:
    """The metric where there is one, else agreement where there are classes, else SQNR."""
    baseline, limits = result.variant(BASELINE).quality_on(target), result.limits
    if baseline and baseline.value is not None:
        caption = f"Bars are 95% intervals; the upright ones are of the drop from {BASELINE}."
        name = wording.metric(baseline.metric or "top1")
        if baseline.metric in ERRORS:
            # Negated, so that up is better on every chart.
            return Scale(f"{name} saved", "%", -limits.max_drop, _error_saved, caption)
        name += " accuracy" if name.startswith("Top") else ""
        return Scale(name, "%", baseline.value - limits.max_drop, _share, caption)
    if baseline and baseline.agreement is not None:
        name = f"Agreement with {BASELINE}"
        return Scale(name, "%", limits.min_agreement, _agreement, "Bars are 95% intervals.")
    caption = "Bars are 95% intervals. An upright line is a variant with exact outputs."
    return Scale(f"SQNR against {BASELINE}", " dB", limits.min_sqnr_db, _sqnr, caption)


def accuracy_against_latency(result: Result, target: str) -> go.Figure:
    scale = accuracy_scale(result, target)
    figure = parts.blank_figure(yaxis={"title": f"{scale.name} ({scale.unit.strip()})"})
    best, look_of, latencies = result.recommendation, looks(result), []
    for variant in result.variants:
        measurement, quality = headline(result, variant, target), variant.quality_on(target)
        latency = parts.latency_of(measurement) if measurement else None
        accuracy = scale.read(quality) if quality else None
        if not latency or not accuracy:
            continue
        latencies.append(latency)
        look = look_of[variant.name]
        if accuracy.value >= EXACT_DB:
            _add_exact(figure, variant.name, look, latency)
        else:
            recommended = best is not None and (best.variant, best.target) == (variant.name, target)
            _add_point(figure, variant.name, look, latency, accuracy, scale, recommended)
    figure.update_xaxes(parts.magnitude_axis("Median latency (ms)", latencies))
    _add_limit(figure, scale)
    return figure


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


def _sqnr(quality: Quality) -> Interval:
    return parts.around(quality.sqnr_db, None)


def _add_point(
    figure: go.Figure,
    name: str,
    look: Look,
    latency: Interval,
    accuracy: Interval,
    scale: Scale,
    recommended: bool,
) -> None:
    figure.add_scatter(
        name=parts.literal(name),
        x=[latency.value],
        y=[accuracy.value],
        error_x=parts.error_bars([latency], look),
        error_y=parts.error_bars([accuracy], look),
        mode="markers+text" if recommended else "markers",
        marker=parts.marker(look, size=12),
        text="recommended " if recommended else None,
        textposition="top left",
        cliponaxis=False,
        hovertext=[
            f"{scale.name}: {parts.in_words(accuracy, scale.unit, wording.tenths)}<br>"
            f"Latency: {parts.in_words(latency, ' ms')}"
        ],
        hovertemplate=parts.HOVER,
    )


def _add_exact(figure: go.Figure, name: str, look: Look, latency: Interval) -> None:
    """Identical outputs have an infinite SQNR, so only the latency has a place on the axes."""
    line = {"color": look.colour, "width": 2}
    figure.add_vline(latency.value, line=line, name=parts.literal(name), showlegend=True)


def _add_limit(figure: go.Figure, scale: Scale) -> None:
    figure.add_hline(
        scale.limit,
        line={"width": 1.5, "dash": "dash"},
        name=f"limit, {wording.tenths(scale.limit)}{scale.unit}",
        showlegend=True,
    )
