"""Progress bars on standard error."""

import time
from collections.abc import Iterable
from typing import Self

from rich.console import Console, RenderableType
from rich.progress import BarColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bars
from rich.text import Text

from quantbench.protocol.progress import Progress
from quantbench.schema.kernel_tuning import TuningStatus
from quantbench_cli.terminal import drawn
from quantbench_frontend import wording
from quantbench_frontend.views import kernel_tuning
from quantbench_frontend.views.sparkline import in_characters
from quantbench_frontend.views.table.cells import Cell

_SECONDS_BETWEEN_LINES = 60  # that say how long one stage still takes, off a terminal
_SECONDS_BETWEEN_TUNING_LINES = 3.5
_TASKS_SHOWN = 8


class _Bars(Bars):
    beneath: tuple[RenderableType, ...] = ()

    def get_renderables(self) -> Iterable[RenderableType]:
        return [*super().get_renderables(), *self.beneath]


class JobBars:
    """One bar for each job. Off a terminal, one plain line for each stage."""

    def __init__(self) -> None:
        # Titles are users' text, so nothing in them is read as markup.
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False)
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
            self._bars.beneath = (*map(Text, lines), drawn("", kernel_tuning.TASK_HEADERS, rows))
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
