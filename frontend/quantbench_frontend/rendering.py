"""The Jinja environment that the pages and the report share."""

from datetime import timedelta
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from quantbench.analysis.notes import is_routine
from quantbench.bundle.runtimes import file_to_load, why_no_bundle
from quantbench.bundle.triton import TRITON_RUNTIMES
from quantbench.schema.assets import MAX_ENTRIES
from quantbench.schema.options.steps import BASELINE
from quantbench.schema.spec_reader import as_yaml
from quantbench.schema.workloads import workload_named
from quantbench_frontend import wording
from quantbench_frontend.figures.charts import charts, layer_charts, overview_chart, time_charts
from quantbench_frontend.figures.parts import blank_figure
from quantbench_frontend.palette import look_of_name, looks
from quantbench_frontend.views import kernel_tuning
from quantbench_frontend.views.comparisons import comparisons
from quantbench_frontend.views.findings import finding_sections
from quantbench_frontend.views.forms import steps_by_form
from quantbench_frontend.views.profiles import side_by_side
from quantbench_frontend.views.snippets import export_command, snippet
from quantbench_frontend.views.sparkline import sparkline
from quantbench_frontend.views.sweep import describe_point, headline, only_on
from quantbench_frontend.views.table import columns, cost
from quantbench_frontend.views.table.ranking import ranking
from quantbench_frontend.views.table.standing import REJECTED, standing_at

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
    MAX_ENTRIES=MAX_ENTRIES,
    REJECTED=REJECTED,
    TRITON_RUNTIMES=TRITON_RUNTIMES,
    charts=charts,
    columns=columns,
    comparisons=comparisons,
    cost=cost,
    layer_charts=layer_charts,
    finding_sections=finding_sections,
    describe_point=describe_point,
    export_command=export_command,
    file_to_load=file_to_load,
    headline=headline,
    look_of_name=look_of_name,
    looks=looks,
    only_on=only_on,
    overview_chart=overview_chart,
    ranking=ranking,
    snippet=snippet,
    side_by_side=side_by_side,
    sparkline=sparkline,
    standing_at=standing_at,
    steps_by_form=steps_by_form,
    time_charts=time_charts,
    timedelta=timedelta,
    tuning=kernel_tuning,
    why_no_bundle=why_no_bundle,
    wording=wording,
    workload_named=workload_named,
    zip=zip,
)
_environment.filters["yaml"] = as_yaml
_environment.tests["routine"] = is_routine


def render(template: str, **context: object) -> str:
    return _environment.get_template(template).render(context)


def compile_report() -> None:
    """Do now the slow part of rendering a report, for a caller that is waiting anyway."""
    blank_figure().add_scatter().add_bar().to_json()
    for name in _environment.list_templates(filter_func=lambda name: "pages/" not in name):
        _environment.get_template(name)
