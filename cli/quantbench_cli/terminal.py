"""Progress bars on standard error, and the table of variants on standard output."""

from typing import Self

from rich.console import Console
from rich.progress import BarColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bars

from quantbench.jobs.graph import Progress
from quantbench.result import Result


def _console(*, stderr: bool) -> Console:
    # Names and reasons are users' text, so nothing in them is read as markup.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


class JobBars:
    """One bar for each job. Off a terminal, one plain line for each stage."""

    def __init__(self) -> None:
        self._console = _console(stderr=True)
        self._bars = Bars(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=24),
            TimeElapsedColumn(),
            TextColumn("{task.fields[stage]}", markup=False, style="dim"),
            console=self._console,
            disable=not self._console.is_terminal,
        )
        self._tasks: dict[str, TaskID] = {}
        self._printed: set[str] = set()

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bars.stop()

    def update(self, title: str, progress: Progress) -> None:
        # A stage of unknown length shows as an empty bar; a full one would stop the clock.
        total = max(progress.total or 1, progress.done + 1)
        self._show(title, progress.stage, progress.done, total)

    def finish(self, title: str, failure: str | None) -> None:
        self._show(title, "failed" if failure else "done", 1, 1)

    def _show(self, title: str, stage: str, done: int, total: int) -> None:
        if title not in self._tasks:
            self._tasks[title] = self._bars.add_task(title, stage=stage)
        self._bars.update(self._tasks[title], completed=done, total=total, stage=stage)
        line = f"{title}: {stage}"
        if not self._console.is_terminal and line not in self._printed:
            self._printed.add(line)
            self._console.print(line, soft_wrap=True)


def print_result(result: Result) -> None:
    print(result.recommendation)
