"""The Jinja environment that the pages and the report share."""

from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from quantbench.spec_reader import as_yaml
from quantbench.steps import BASELINE
from quantbench_frontend import tuning, wording
from quantbench_frontend.comparisons import comparisons
from quantbench_frontend.figures import charts, layer_charts, time_charts
from quantbench_frontend.findings import grouped_findings
from quantbench_frontend.palette import looks
from quantbench_frontend.profiles import side_by_side
from quantbench_frontend.sparkline import sparkline
from quantbench_frontend.table import variant_tables

STATIC = Path(__file__).parent / "static"
PLOTLY_JS = Path(str(files("plotly") / "package_data" / "plotly.min.js"))

_environment = Environment(
    loader=PackageLoader("quantbench_frontend"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.globals.update(
    BASELINE=BASELINE,
    charts=charts,
    comparisons=comparisons,
    layer_charts=layer_charts,
    grouped_findings=grouped_findings,
    looks=looks,
    side_by_side=side_by_side,
    sparkline=sparkline,
    time_charts=time_charts,
    tuning=tuning,
    variant_tables=variant_tables,
    wording=wording,
)
_environment.filters["yaml"] = as_yaml


def render(template: str, **context: object) -> str:
    return _environment.get_template(template).render(context)
