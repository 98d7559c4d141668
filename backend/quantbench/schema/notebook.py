"""A result as a notebook shows it."""

from html import escape

from quantbench.schema.flat import rows_of
from quantbench.schema.result import Result

_SHOWN = (
    *("variant", "target", "batch_size", "axes", "status", "p50_ms", "speedup", "verdict"),
    *("metric", "value", "drop", "agreement", "sqnr_db"),
)


def as_html(result: Result) -> str:
    """The answer, and the main columns that hold anything."""
    rows = rows_of(result)
    columns = [name for name in _SHOWN if any(row[name] not in (None, "") for row in rows)]
    head = "".join(f"<th>{name}</th>" for name in columns)
    cells = ("".join(f"<td>{_shown(row[name])}</td>" for name in columns) for row in rows)
    body = "".join(f"<tr>{each}</tr>" for each in cells)
    answer = result.recommendation.why if result.recommendation else result.failure or ""
    notes = "".join(f"<p>{escape(note)}</p>" for note in result.notes)
    return (
        f"<p><b>{escape(result.model_name)}</b>: {escape(answer)}</p>{notes}"
        f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    )


def _shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return "" if value is None else escape(str(value))
