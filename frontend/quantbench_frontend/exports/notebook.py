"""A result as the outputs of a notebook's cell, which need no network and hold no script.

Plotly's own extension for Jupyter draws the charts, so a notebook stores only their figures.
"""

import json
from collections.abc import Iterator
from html import escape

from quantbench.schema.result import Result
from quantbench_frontend.figures.charts import charts, overview_chart
from quantbench_frontend.figures.parts import GUIDE
from quantbench_frontend.rendering import render

_MOST_CHARTS = 3  # the report has the others
_CLEAR = "rgba(0, 0, 0, 0)"
_AXIS = {"automargin": True, "gridcolor": "rgba(136, 136, 136, 0.25)", "zerolinecolor": GUIDE}
# In colours that suit a light and a dark notebook alike.
_THEME = {
    "font": {"color": GUIDE},
    "legend": {"orientation": "h", "x": 0, "y": 1.03, "yanchor": "bottom"},
    "margin": {"l": 56, "r": 16, "t": 28, "b": 44},
    "paper_bgcolor": _CLEAR,
    "plot_bgcolor": _CLEAR,
    "shapedefaults": {"line": {"color": GUIDE}},
    "xaxis": _AXIS,
    "yaxis": _AXIS,
}


def result_html(result: Result) -> str:
    return render("notebook.html", result=result)


def chart_outputs(result: Result) -> Iterator[dict[str, object]]:
    """The overview, and the first charts of the recommended target, each under its heading."""
    own = charts(result, result.recommendation.target) if result.recommendation else []
    for chart in [*filter(None, [overview_chart(result)]), *own][:_MOST_CHARTS]:
        # As HTML, since Plotly's own titles do not wrap.
        heading = f"<b>{escape(chart.title)}</b><br><small>{escape(chart.caption)}</small>"
        yield {"text/html": f'<p style="margin-top: 24px">{heading}</p>', "text/plain": ""}
        themed = chart.figure.update_layout(template={"layout": _THEME}, height=340)
        figure = json.loads(themed.to_json())
        config = {"displaylogo": False, "showSendToCloud": False}
        yield {
            "application/vnd.plotly.v1+json": figure | {"config": config},
            "text/plain": f"[{chart.title}: Plotly's extension for Jupyter would draw this chart.]",
        }
