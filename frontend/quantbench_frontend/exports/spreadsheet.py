"""A result as CSV: one line for each variant on each target at each point of the sweep."""

import csv
import io

from quantbench.schema.result import Result

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")


def as_csv(result: Result) -> str:
    lines = result.rows()
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(lines[0] if lines else ())
    writer.writerows(map(_as_text, line.values()) for line in lines)
    return text.getvalue()


def _as_text(value: object) -> object:
    """A spreadsheet would run a name that starts as a formula does."""
    is_risky = isinstance(value, str) and value.lstrip(" ").startswith(_STARTS_A_FORMULA)
    return f"'{value}" if is_risky else value
