"""A result in Markdown, for a CI job's summary or a pull request."""

from collections.abc import Iterable, Sequence

from quantbench.analysis.gates import Check
from quantbench.schema.result import Result
from quantbench.text import in_markdown
from quantbench_frontend import wording
from quantbench_frontend.views.comparisons import comparisons
from quantbench_frontend.views.findings import finding_sections
from quantbench_frontend.views.table.cells import Cell
from quantbench_frontend.views.table.ranking import ranking


def markdown_summary(result: Result, checks: Sequence[Check], link: str | None = None) -> str:
    blocks = [
        f"## quantbench: {in_markdown(result.model_name)}",
        in_markdown(", ".join(wording.tags(result))),
    ]
    if result.note:
        blocks.append(f"> Note: {in_markdown(result.note)}")
    if best := result.recommendation:
        blocks.append(in_markdown(wording.recommendation(best)))
    else:  # the reason follows, with all else that was not timed
        blocks.append("**No recommendation.**")
    if result.best_throughput:
        blocks.append(in_markdown(result.best_throughput.why))
    blocks += [markdown_table(result), in_markdown(result.judged or "")]
    blocks.append(_list(f"Note: {in_markdown(each)}" for each in result.notes))
    for table in comparisons(result):
        rows = ([_cell("", cell) for cell in row] for row in table.rows)
        blocks += [f"### {table.title}", _table(table.headers[:1], table.headers[1:], rows)]
    for section in finding_sections(result):
        lines = []
        for cause in section.causes:
            lines.append(f"- **{in_markdown(cause.title)}**")
            lines += (
                f"  - For {in_markdown(x.whom)}: {in_markdown(x.text)}" for x in cause.messages
            )
            lines += (
                f"  - {in_markdown(label)}: {in_markdown(x.text)}" for label, x in cause.advice
            )
        # Folded, since a pull request wants the verdict first.
        blocks += [f"<details><summary>{section.title}</summary>", "\n".join(lines), "</details>"]
    if checks:
        gates = (
            f"{'Passed' if x.passed else '**Missed**'}: {in_markdown(x.words)}" for x in checks
        )
        blocks += ["### Gates", _list(gates)]
    return "\n\n".join(filter(None, [*blocks, link and f"<{link}>"])) + "\n"


def markdown_table(result: Result) -> str:
    """The ranking, with what was timed and what was not."""
    table = ranking(result)
    headers, where = table.headers, ["Where"] * any(row.where for row in table.rows)
    rows = []
    for row in table.rows:
        figures = (_cell(each, row.under(each)) for each in headers)
        rows.append([row.variant, *[row.where] * len(where), row.standing, *figures])
    blocks = [
        in_markdown("".join(f"{each}. " for each in table.setups)),
        _table(["Variant", *where, "Verdict"], headers, rows) if rows else "",
        *map(in_markdown, [table.legend, *table.remarks]),
    ]
    return "\n\n".join(filter(None, blocks))


def _table(names: Sequence[str], figures: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The columns of names stand on the left, and those of figures on the right."""
    rule = "|" + " --- |" * len(names) + " ---: |" * len(figures)
    return "\n".join([_row([*names, *figures]), rule, *map(_row, rows)])


def _cell(header: str, cell: Cell) -> str:
    first, *beneath = cell.lines() or [""]
    return " ".join([first, *(x if header == "Changed" else f"({x})" for x in beneath)])


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {each}" for each in items)


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(in_markdown, cells))} |"
