"""A result in Markdown, for a CI job's summary or a pull request."""

import re
from collections.abc import Iterable, Sequence

from quantbench.analysis.gates import Check
from quantbench.schema.result import Result
from quantbench_frontend import wording
from quantbench_frontend.views.table import variant_tables


def markdown_summary(result: Result, checks: Sequence[Check], link: str | None = None) -> str:
    blocks = [f"## quantbench: {_text(result.model_name)}", _text(", ".join(wording.tags(result)))]
    if result.recommendation:
        blocks.append(_text(result.recommendation.why))
    for table in variant_tables(result):
        blocks.append(f"### {_text(table.title)}")
        if table.target.status == "ok":
            rows = ([" ".join(cell.lines()) for cell in row.cells] for row in table.rows)
            rule = "|" + " --- |" * len(table.headers)
            blocks.append("\n".join([_row(table.headers), rule, *map(_row, rows)]))
        reasons = (
            {table.target.reason: table.target.label}
            if table.target.reason
            else {x.reason: x.variant for x in table.rows if x.reason}
        )
        blocks += [_text(f"{name}: {reason}") for reason, name in reasons.items()]
    if checks:
        lines = (f"- {'Passed' if x.passed else '**Missed**'}: {_text(x.words)}" for x in checks)
        blocks += ["### Gates", "\n".join(lines)]
    return "\n\n".join(filter(None, [*blocks, link and f"<{link}>"])) + "\n"


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(_text, cells))} |"


def _text(words: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~#@$]", r"\\\g<0>", " ".join(words.split()))
