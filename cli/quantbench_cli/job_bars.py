"""Progress, as bars in a terminal or a notebook, and as lines in a log."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from rich.console import Console, RenderableType
from rich.padding import Padding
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

_SECONDS_TO_ESTIMATE = 5  # the soonest that a stage's pace says anything
_MOST_SECONDS_BETWEEN_LINES = 60
_SECONDS_BETWEEN_FRAMES = 0.3
_SECONDS_BETWEEN_TUNING_LINES = 3.5
_TASKS_SHOWN = 8


class _Bars(Bars):
    beneath: tuple[RenderableType, ...] = ()

    def get_renderables(self) -> Iterable[RenderableType]:
        return [*super().get_renderables(), *self.beneath]


@dataclass
class _Stage:
    """Since it began, or last started over."""

    name: str
    started: float
    first: int  # done by then
    done: int

    def seconds_left(self, total: int, now: float) -> float | None:
        if self.done <= self.first or now - self.started < _SECONDS_TO_ESTIMATE:
            return None
        return (now - self.started) / (self.done - self.first) * max(total - self.done, 0)


class JobBars:
    """One bar for each job. In a log, one line for each stage, and more while a stage lasts."""

    def __init__(self) -> None:
        # Titles are users' text, so nothing in them is read as markup.
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        self._is_live = self._console.is_terminal and not self._console.is_jupyter
        self._has_bars = self._is_live or self._console.is_jupyter
        self._bars = _Bars(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=24, style="grey62"),  # rich's dark grey looks full on white
            TimeElapsedColumn(),
            TextColumn("{task.fields[stage]}", markup=False, style="dim"),
            console=self._console,
            disable=not self._is_live,
            redirect_stdout=False,  # which is the caller's, and its other threads'
        )
        self._tasks: dict[str, TaskID] = {}
        self._stages: dict[str, _Stage] = {}  # by title
        self._printed: dict[str, float] = {}  # line: when
        self._output: Any = None  # in a notebook

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_live:
            self._bars.stop()
        self._draw_in_notebook(at_once=True)

    def update(self, title: str, progress: Progress) -> None:
        now, stage = time.monotonic(), self._stages.get(title)
        if not stage or stage.name != progress.stage or progress.done < stage.done:
            stage = self._stages[title] = _Stage(progress.stage, now, progress.done, progress.done)
        stage.done = progress.done
        count, left = f"{progress.done:,}" if progress.done else "", progress.seconds_left
        if progress.total and progress.total > 1:
            count = f"{progress.done:,} of {progress.total:,}"
            left = left or stage.seconds_left(progress.total, now)
        curve = in_characters(progress.losses) if self._has_bars else ""
        detail = ", ".join(filter(None, [count, curve, wording.time_left(left) if left else ""]))
        # A stage of unknown length shows as an empty bar; a full one would stop the clock.
        done = progress.done if progress.total else 0
        self._show(title, progress.stage, done, max(progress.total or 1, done + 1), detail)

    def show_tuning(self, status: TuningStatus) -> None:
        title = f"Tuning {status.runtime}: {kernel_tuning.overall(status)}"
        lines = [title, *kernel_tuning.estimates(status), *kernel_tuning.workers(status)]
        active = [each for each in status.tasks if kernel_tuning.is_active(each)]
        if self._has_bars:
            shown = {*status.tasks[:_TASKS_SHOWN], *active}
            rows = [[*map(Cell, kernel_tuning.task_cells(x))] for x in status.tasks if x in shown]
            self._bars.beneath = (*map(Text, lines), drawn("", kernel_tuning.TASK_HEADERS, rows))
            self._draw_in_notebook()
        elif time.monotonic() > self._printed.get("tuning", 0) + _SECONDS_BETWEEN_TUNING_LINES:
            self._printed["tuning"] = time.monotonic()
            lines += (
                f"{x.phase} {x.name} ({x.trials} trials, {x.failures} failed, "
                f"{wording.number(x.best_gflops)} GFLOPS)"
                for x in active
            )
            self._console.print("; ".join(lines), soft_wrap=True)

    def finish_if_shown(self, title: str) -> None:
        if self._has_bars and title in self._tasks:
            self.finish(title, None)

    def finish(self, title: str, failure: str | None) -> None:
        self._show(title, "failed" if failure else "done", 1, 1)

    def _show(self, title: str, stage: str, done: int, total: int, detail: str = "") -> None:
        if is_new := title not in self._tasks:
            self._tasks[title] = self._bars.add_task(title, stage=stage)
        state = f"{stage} ({detail})" if detail else stage
        self._bars.update(self._tasks[title], completed=done, total=total, stage=state)
        if self._has_bars:
            self._draw_in_notebook(at_once=is_new or done == total)
        elif self._is_due(line := f"{title}: {stage}", self._stages.get(title) if detail else None):
            self._printed[line] = time.monotonic()
            self._console.print(f"{title}: {state}", soft_wrap=True)

    def _is_due(self, line: str, stage: _Stage | None) -> bool:
        """Again each time that the stage has lasted twice as long, and then once a minute."""
        if line not in self._printed or not stage:
            return line not in self._printed
        last = max(self._printed[line], stage.started)
        pause = min(max(last - stage.started, _SECONDS_TO_ESTIMATE), _MOST_SECONDS_BETWEEN_LINES)
        return time.monotonic() >= last + pause

    def _draw_in_notebook(self, *, at_once: bool = False) -> None:
        """rich's own live display needs ipywidgets there."""
        is_due = time.monotonic() > self._printed.get("frame", 0) + _SECONDS_BETWEEN_FRAMES
        if self._console.is_jupyter and self._tasks and (at_once or is_due):
            from IPython.display import display

            self._printed["frame"] = time.monotonic()
            frame = Padding(self._bars.get_renderable(), 0, expand=False)
            if self._output:
                self._output.update(frame)
            else:
                self._output = display(frame, display_id=True)
