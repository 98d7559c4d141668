"""A result as CSV: one line for each variant on each target at each point of the sweep."""

import csv
import io
from collections.abc import Iterator

from quantbench.schema.result import Result
from quantbench_frontend.views.table.cost import hours_for_a_million, price_of
from quantbench_frontend.views.table.standing import standing_at

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")


def as_csv(result: Result) -> str:
    lines = [row | more for row, more in zip(result.rows(), _for_deciding(result), strict=True)]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(lines[0] if lines else ())
    writer.writerows(map(_as_text, line.values()) for line in lines)
    return text.getvalue()


def _for_deciding(result: Result) -> Iterator[dict[str, object]]:
    """Without a standing, a sheet sorted by speed would put a rejected variant on top."""
    price = price_of(result)
    for variant in result.variants:
        for timed in variant.measurements:
            standing = standing_at(result, variant, timed) if timed.status == "ok" else None
            hours = hours_for_a_million(timed)
            cost = {"cost_per_million": hours and price * hours} if price else {}
            yield {"standing": standing, **cost}


def _as_text(value: object) -> object:
    """A spreadsheet would run a name that starts as a formula does."""
    is_risky = isinstance(value, str) and value.lstrip(" ").startswith(_STARTS_A_FORMULA)
    return f"'{value}" if is_risky else value
