"""report.html: a run's page as one file that needs no server and no network."""

from quantbench.schema.result import Result
from quantbench_frontend.rendering import PLOTLY_JS, STATIC, render

_STYLES = (STATIC / "base.css", STATIC / "parts.css", STATIC / "result.css")
_SCRIPTS = (PLOTLY_JS, STATIC / "charts.js", STATIC / "copy.js", STATIC / "price.js")


def render_report(result: Result) -> str:
    """Its download links are relative, so they work where it lies beside `variants/`."""
    return render(
        "report.html",
        result=result,
        files_url="",
        styles=[path.read_text(encoding="utf-8") for path in _STYLES],
        scripts=[path.read_text(encoding="utf-8") for path in _SCRIPTS],
    )
