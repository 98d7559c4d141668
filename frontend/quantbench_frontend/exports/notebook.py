"""A result as the outputs of a notebook's cell, which need no network and hold no script.

Plotly's own extension for Jupyter draws the charts, so a notebook stores only their figures.
"""

import json
import textwrap
from collections.abc import Iterator

import plotly.graph_objects as go

from quantbench.schema.result import Result
from quantbench_frontend.figures.charts import Chart, charts, overview_chart
from quantbench_frontend.figures.parts import GUIDE, literal
from quantbench_frontend.rendering import render

_MOST_CHARTS = 3  # the report has the others
_CAPTION_WIDTH = 100
_CLEAR = "rgba(0, 0, 0, 0)"
_AXIS = {"automargin": True, "gridcolor": "rgba(136, 136, 136, 0.25)", "zerolinecolor": GUIDE}
# In colours that suit a light and a dark notebook alike.
_THEME = {
    "font": {"color": GUIDE},
    "paper_bgcolor": _CLEAR,
    "plot_bgcolor": _CLEAR,
    "shapedefaults": {"line": {"color": GUIDE}},
    "xaxis": _AXIS,
    "yaxis": _AXIS,
}


def result_html(result: Result) -> str:
    return render("notebook.html", result=result)


def chart_outputs(result: Result) -> Iterator[dict[str, object]]:
    """The overview, and the first charts of the recommended target."""
    own = charts(result, result.recommendation.target) if result.recommendation else []
    for chart in [*filter(None, [overview_chart(result)]), *own][:_MOST_CHARTS]:
        figure = json.loads(_captioned(chart).to_json())
        config = {"displaylogo": False, "showSendToCloud": False}
        yield {
            "application/vnd.plotly.v1+json": figure | {"config": config},
            "text/plain": f"[{chart.title}: Plotly's extension for Jupyter would draw this chart.]",
        }


def _captioned(chart: Chart) -> go.Figure:
    caption = "<br>".join(map(literal, textwrap.wrap(chart.caption, _CAPTION_WIDTH)))
    title = {"text": literal(chart.title), "subtitle": {"text": caption}, "x": 0, "xref": "paper"}
    return chart.figure.update_layout(template={"layout": _THEME}, title=title, height=400)
