"""Results as tables and text, for a terminal."""

import sys
from collections.abc import Callable, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from quantbench.schema.result import Finding, Result, StepReport
from quantbench_frontend import wording
from quantbench_frontend.views import kernel_tuning
from quantbench_frontend.views.comparisons import Comparison, comparisons
from quantbench_frontend.views.findings import grouped_findings
from quantbench_frontend.views.table import Cell, variant_tables

_WIDEST_TITLE = 78


def _console(*, stderr: bool) -> Console:
    # Names and reasons are users' text, so nothing in them is read as markup.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def print_result(result: Result, command_for: Callable[[Finding], str] | None = None) -> None:
    """`command_for` gives the command that tries a finding's spec."""
    console = _wide_console()
    for table in variant_tables(result):
        if table.target.status != "ok":
            console.print(
                f"{table.title} {table.target.status}: {table.target.reason}", soft_wrap=True
            )
            continue
        chosen = next((row.cells for row in table.rows if row.recommended), None)
        console.print(drawn(table.title, table.headers, [row.cells for row in table.rows], chosen))
        for row in table.rows:
            if row.reason:
                console.print(f"{row.variant} {row.status}: {row.reason}", soft_wrap=True)
    print_tables(comparisons(result))
    _print_recipes(console, result)
    tuned = (f"Tuned {each.runtime}: {kernel_tuning.overall(each)}." for each in result.tuning)
    for line in (
        *tuned,
        *filter(None, [result.judged]),
        *(f"Note: {note}" for note in result.notes),
    ):
        console.print(line, soft_wrap=True)
    _print_findings(console, result, command_for)
    if most := result.best_throughput:
        console.print(f"\n{most.why}", soft_wrap=True)
    if best := result.recommendation:
        unconfirmed = "" if best.confirmed else " (Unconfirmed.)"
        console.print(f"\n{best.why}{unconfirmed}", style="bold", soft_wrap=True)


def print_tables(tables: Sequence[Comparison], notes: Sequence[str] = ()) -> None:
    console = _wide_console()
    for each in tables:
        console.print(drawn(each.title, each.headers, each.rows))
    for note in notes:
        console.print(f"Note: {note}", soft_wrap=True)


def _wide_console() -> Console:
    console = _console(stderr=False)
    if not console.is_terminal:
        console.width = max(console.width, 140)
    return console


def _print_recipes(console: Console, result: Result) -> None:
    for variant in result.variants:
        scored = [step for step in variant.steps if step.quality]
        if len(scored) > 1:
            stages = (f"{x.step} {wording.decibels(x.quality[0].sqnr_db)}" for x in scored)
            console.print(f"{variant.name}, step by step: {', '.join(stages)}", soft_wrap=True)


def _print_findings(
    console: Console, result: Result, command_for: Callable[[Finding], str] | None
) -> None:
    runtimes = {each.id: f" on {each.label}" for each in result.targets if len(result.targets) > 1}
    for asides in (False, True):
        for names, findings in grouped_findings(result, asides=asides):
            for finding in findings:
                title = f"\n{', '.join(names)}{runtimes.get(finding.target, '')}: {finding.code}"
                console.print(title, style="bold", soft_wrap=True)
                console.print(f"  {finding.message}\n  {finding.remedy}", soft_wrap=True)
                if finding.spec and command_for:
                    console.print(f"  $ {command_for(finding)}", style="cyan", soft_wrap=True)


def print_steps(steps: Sequence[StepReport], notes: Sequence[str]) -> None:
    """Say what each step changed, and why it left the other layers alone."""
    lines = []
    for step in steps:
        layers = wording.plural(len(step.changed), "layer")
        lines.append(f"{step.step}: {layers}, with {step.weight_share:.1%} of the weights.")
        lines += _by_reason("Left alone", step.skipped) + _by_reason("Weights only", step.partly)
        lines += [
            f"  {'Chose' if trial.chosen else 'Tried'} {trial.description}: {trial.speedup:.2f}×, "
            f"{trial.sqnr_db:.1f} dB, {'keeps' if trial.kept else 'misses'} the accuracy"
            for trial in step.trials
        ]
        lines += [f"  {note}" for note in step.notes]
    for line in [*lines, *notes]:
        print(line, file=sys.stderr)


def _by_reason(what: str, reasons: Mapping[str, str], most: int = 3) -> list[str]:
    lines = []
    for reason in dict.fromkeys(reasons.values()):
        names = [name for name in reasons if reasons[name] == reason]
        more = f" and {len(names) - most} more" if len(names) > most else ""
        lines.append(f"  {what}, as {reason}: {', '.join(names[:most])}{more}")
    return lines


def drawn(
    title: str,
    headers: Sequence[str],
    rows: Sequence[Sequence[Cell]],
    best: Sequence[Cell] | None = None,
) -> Grid:
    grid = Grid(title=title, title_justify="left", box=box.SIMPLE_HEAD, collapse_padding=True)
    grid.min_width = min(len(title), _WIDEST_TITLE)
    for index, header in enumerate(headers):
        grid.add_column(header, justify="right" if index else "left", overflow="fold")
    for row in rows:
        cells = []
        for cell in row:
            figure, *interval = cell.lines() or [""]
            cells.append(Text("\n").join([Text(figure), *(Text(each, "dim") for each in interval)]))
        grid.add_row(*cells, style="bold green" if row is best else None)
    return grid
