"""Results as tables and text, for a terminal."""

import os
import sys
import textwrap
from collections.abc import Callable, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from quantbench.schema.result import Finding, Result, StepReport
from quantbench_frontend import wording
from quantbench_frontend.views import kernel_tuning
from quantbench_frontend.views.comparisons import Comparison, comparisons
from quantbench_frontend.views.findings import finding_sections
from quantbench_frontend.views.table.cells import Cell
from quantbench_frontend.views.table.columns import RESOURCES
from quantbench_frontend.views.table.ranking import Ranking, Row, ranking

_WIDEST_TITLE = 78


def _console(*, stderr: bool) -> Console:
    # Names and reasons are users' text, so nothing in them is read as markup.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def print_result(
    result: Result,
    command_for: Callable[[Finding], str] | None = None,
    console: Console | None = None,
) -> None:
    """`command_for` gives the command that tries a finding's spec."""
    console = console or _wide_console()
    _print_ranking(console, ranking(result))
    print_tables(comparisons(result), console=console)
    _print_recipes(console, result)
    for each in result.tuning:
        _say(console, f"Tuned {each.runtime}: {kernel_tuning.overall(each)}.")
    if result.judged:
        _say(console, result.judged)
    for note in filter(None, [*result.notes, result.note]):
        _say(console, f"Note: {note}")
    _print_findings(console, result, command_for)
    if most := result.best_throughput:
        console.print()
        _say(console, most.why)
    if best := result.recommendation:
        console.print()
        _say(console, wording.recommendation(best), style="bold")
    else:
        console.print("\nNo recommendation.", style="bold")


def print_tables(
    tables: Sequence[Comparison], notes: Sequence[str] = (), console: Console | None = None
) -> None:
    console = console or _wide_console()
    for each in tables:
        console.print(drawn(each.title, each.headers, each.rows))
    for note in notes:
        _say(console, f"Note: {note}")


def _wide_console() -> Console:
    console = _console(stderr=False)
    if not console.is_terminal and "COLUMNS" not in os.environ:
        console.width = max(console.width, 140)
    return console


def _say(console: Console, words: str, indent: int = 0, style: str | None = None) -> None:
    """A terminal would break a long line within a word. A file or a pipe gets it whole."""
    margin = " " * indent
    lines = [margin + words]
    if console.is_terminal:
        wrapper = textwrap.TextWrapper(console.width, margin, margin, break_on_hyphens=False)
        lines = wrapper.wrap(words)
    console.print("\n".join(lines), style=style, soft_wrap=True)


def _print_ranking(console: Console, table: Ranking) -> None:
    """Columns that do not fit follow in a second part, with the rows in the same order."""
    for line in table.setups:
        _say(console, line)
    left, is_first = list(table.headers), True
    unlimited = console.options.update_width(10_000)
    while left:
        part = left
        while len(part) > 1:
            grid = _ranked(table.rows, part, with_standing=is_first)
            if console.measure(grid, options=unlimited).maximum <= console.width:
                break
            # What it takes to run a variant stays together.
            deciding = [each for each in part if each not in RESOURCES]
            part = deciding if 0 < len(deciding) < len(part) else part[:-1]
        console.print()
        console.print(_ranked(table.rows, part, with_standing=is_first))
        left, is_first = left[len(part) :], False
    console.print()
    for line in filter(None, [table.legend, *table.remarks]):
        _say(console, line)


def _ranked(rows: Sequence[Row], headers: Sequence[str], *, with_standing: bool) -> Grid:
    grid = _grid(["Variant", *headers])
    grid.show_edge = False
    for row in rows:
        name = _stacked([row.variant, *filter(None, [row.where])])
        if with_standing:
            name.append(f"\n{row.standing}", "red" if row.is_rejected else "italic")
        figures = (_stacked(row.under(each).lines()) for each in headers)
        grid.add_row(name, *figures, style="bold green" if row.standing == "recommended" else None)
    return grid


def _print_recipes(console: Console, result: Result) -> None:
    for variant in result.variants:
        scored = [step for step in variant.steps if step.quality]
        if len(scored) > 1:
            stages = (f"{x.step} {wording.error(x.quality[0].sqnr_db)}" for x in scored)
            _say(console, f"{variant.name}'s output error after each step: {', '.join(stages)}")


def _print_findings(
    console: Console, result: Result, command_for: Callable[[Finding], str] | None
) -> None:
    for section in finding_sections(result):
        console.print(f"\n{section.title}", style="bold underline")
        for cause in section.causes:
            console.print()
            _say(console, f"{cause.title} ({cause.code})", style="bold")
            for message in cause.messages:
                _say(console, f"{message.whom}: {message.text}", indent=2)
            for label, remedy in cause.advice:
                _say(console, f"{label}: {remedy.text}", indent=2)
                commands = [command_for(x.finding) for x in remedy.trials] if command_for else []
                for command in commands:
                    console.print(f"  $ {command}", style="cyan", soft_wrap=True)


def print_steps(steps: Sequence[StepReport], notes: Sequence[str]) -> None:
    """Say what each step changed, and why it skipped the other layers."""
    lines = []
    for step in steps:
        layers = wording.plural(len(step.changed), "layer")
        lines.append(f"{step.step}: {layers}, with {step.weight_share:.1%} of the weights.")
        lines += _by_reason("Skipped", step.skipped) + _by_reason("Weights only", step.partly)
        lines += [
            f"  {'Chose' if trial.chosen else 'Tried'} {trial.description}: {trial.speedup:.2f}×, "
            f"{wording.error(trial.sqnr_db)} output error, "
            f"{'keeps' if trial.kept else 'misses'} the accuracy"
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


def drawn(title: str, headers: Sequence[str], rows: Sequence[Sequence[Cell]]) -> Grid:
    grid = _grid(headers)
    grid.title, grid.min_width = title, min(len(title), _WIDEST_TITLE)
    for row in rows:
        grid.add_row(*(_stacked(cell.lines()) for cell in row))
    return grid


def _grid(headers: Sequence[str]) -> Grid:
    grid = Grid(title_justify="left", box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for index, header in enumerate(headers):
        grid.add_column(header, justify="right" if index else "left", overflow="fold")
    return grid


def _stacked(lines: Sequence[str]) -> Text:
    """A figure, with its small print dim beneath it."""
    return Text("\n").join(Text(each, "dim" if place else "") for place, each in enumerate(lines))
