"""Progress bars on standard error, and the table of variants on standard output."""

import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Self

from rich import box
from rich.console import Console, RenderableType
from rich.progress import BarColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bars
from rich.table import Table as Grid
from rich.text import Text

from quantbench.protocol.progress import Progress
from quantbench.schema.kernel_tuning import TuningStatus
from quantbench.schema.result import Finding, Result, StepReport
from quantbench_frontend import wording
from quantbench_frontend.views import kernel_tuning
from quantbench_frontend.views.comparisons import Comparison, comparisons
from quantbench_frontend.views.findings import grouped_findings
from quantbench_frontend.views.sparkline import in_characters
from quantbench_frontend.views.table import Cell, variant_tables

_WIDEST_TITLE = 78
_SECONDS_BETWEEN_LINES = 60  # that say how long one stage still takes, off a terminal
_SECONDS_BETWEEN_TUNING_LINES = 3.5
_TASKS_SHOWN = 8


def _console(*, stderr: bool) -> Console:
    # Names and reasons are users' text, so nothing in them is read as markup.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


class _Bars(Bars):
    beneath: tuple[RenderableType, ...] = ()

    def get_renderables(self) -> Iterable[RenderableType]:
        return [*super().get_renderables(), *self.beneath]


class JobBars:
    """One bar for each job. Off a terminal, one plain line for each stage."""

    def __init__(self) -> None:
        self._console = _console(stderr=True)
        self._bars = _Bars(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=24),
            TimeElapsedColumn(),
            TextColumn("{task.fields[stage]}", markup=False, style="dim"),
            console=self._console,
            disable=not self._console.is_terminal,
        )
        self._tasks: dict[str, TaskID] = {}
        self._printed: dict[str, float] = {}  # line: when

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bars.stop()

    def update(self, title: str, progress: Progress) -> None:
        # A stage of unknown length shows as an empty bar; a full one would stop the clock.
        total = max(progress.total or 1, progress.done + 1)
        left = wording.time_left(progress.seconds_left) if progress.seconds_left else ""
        curve = in_characters(progress.losses) if self._console.is_terminal else ""
        self._show(title, progress.stage, progress.done, total, f"{curve} {left}".strip())

    def show_tuning(self, status: TuningStatus) -> None:
        title = f"Tuning {status.runtime}: {kernel_tuning.overall(status)}"
        lines = [title, *kernel_tuning.estimates(status), *kernel_tuning.workers(status)]
        active = [each for each in status.tasks if kernel_tuning.is_active(each)]
        if self._console.is_terminal:
            shown = {*status.tasks[:_TASKS_SHOWN], *active}
            rows = [[*map(Cell, kernel_tuning.task_cells(x))] for x in status.tasks if x in shown]
            self._bars.beneath = (*map(Text, lines), _drawn("", kernel_tuning.TASK_HEADERS, rows))
        elif time.monotonic() > self._printed.get("tuning", 0) + _SECONDS_BETWEEN_TUNING_LINES:
            self._printed["tuning"] = time.monotonic()
            lines += (
                f"{x.phase} {x.name} ({x.trials} trials, {x.failures} failed, "
                f"{wording.number(x.best_gflops)} GFLOPS)"
                for x in active
            )
            self._console.print("; ".join(lines), soft_wrap=True)

    def finish(self, title: str, failure: str | None) -> None:
        self._show(title, "failed" if failure else "done", 1, 1)

    def _show(self, title: str, stage: str, done: int, total: int, detail: str = "") -> None:
        if title not in self._tasks:
            self._tasks[title] = self._bars.add_task(title, stage=stage)
        self._bars.update(
            self._tasks[title], completed=done, total=total, stage=f"{stage} {detail}"
        )
        line, now = f"{title}: {stage}", time.monotonic()
        is_due = line not in self._printed or (
            detail and now > self._printed[line] + _SECONDS_BETWEEN_LINES
        )
        if is_due and not self._console.is_terminal:
            self._printed[line] = now
            self._console.print(f"{line} ({detail})" if detail else line, soft_wrap=True)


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
        console.print(_drawn(table.title, table.headers, [row.cells for row in table.rows], chosen))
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
        console.print(_drawn(each.title, each.headers, each.rows))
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


def _drawn(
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
