"""Where a call's time goes."""

import plotly.graph_objects as go

from quantbench.schema.result import Work
from quantbench_frontend import wording
from quantbench_frontend.figures import parts
from quantbench_frontend.views.profiles import SideBySide

# Not the variants' colours, since these mean something else. Each has a pattern too.
_KINDS: dict[Work, tuple[str, str, str]] = {
    "integer": ("Integer compute", "#44aa99", ""),
    "float": ("Float compute", "#7766cc", "."),
    "conversion": ("Conversions", "#cc6677", "/"),
    "other": ("The rest", "#aaaaaa", ""),
}


def time_by_work(compared: SideBySide) -> go.Figure:
    profiles = compared.profiles
    figure = parts.blank_figure(
        barmode="stack",
        legend={"traceorder": "normal"},
        xaxis={"title": "Milliseconds a call"},
        yaxis={"type": "category", "autorange": "reversed", "showgrid": False},
    )
    for work, (label, colour, pattern) in _KINDS.items():
        times = [profile.ms_of(work) for profile in profiles.values()]
        if any(times):
            figure.add_bar(
                name=label,
                orientation="h",
                x=times,
                y=list(map(parts.literal, profiles)),
                marker={
                    "color": colour,
                    "pattern": {"shape": pattern, "fillmode": "overlay", "solidity": 0.08},
                },
                hovertext=[
                    f"{wording.milliseconds(ms)}, {ms / (profile.ms or 1):.0%}"
                    for ms, profile in zip(times, profiles.values(), strict=True)
                ],
                hovertemplate=parts.HOVER,
            )
    return figure
