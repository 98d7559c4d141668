"""How far tuning has come, in words and cells, for the page and the terminal alike."""

from quantbench.schema.kernel_tuning import TaskStatus, TuningStatus
from quantbench_frontend import wording

TASK_HEADERS = ("Task", "Phase", "Trials", "Failures", "Untuned", "Best", "GFLOPS", "Share")
_LONGEST_NAME = 56


def overall(status: TuningStatus) -> str:
    parts = [f"{wording.plural(status.trials, 'trial')}, {status.failures} failed"]
    if status.earlier_trials:
        parts.append(f"{wording.count(status.earlier_trials)} from earlier runs")
    if status.seconds_left:
        parts.append(wording.time_left(status.seconds_left))
    return ", ".join(parts)


def estimates(status: TuningStatus) -> list[str]:
    return [
        f"{each.subject}: {wording.milliseconds(each.best_ms)}, "
        f"from {wording.milliseconds(each.untuned_ms)}"
        for each in status.estimates
    ]


def workers(status: TuningStatus) -> list[str]:
    return [
        f"{each.name}: cores {each.busy:.0%} busy, device measuring {each.measuring:.0%}"
        for each in status.workers
    ]


def task_cells(task: TaskStatus) -> tuple[str, ...]:
    return (
        task.name if len(task.name) <= _LONGEST_NAME else f"{task.name[: _LONGEST_NAME - 1]}…",
        task.phase,
        wording.count(task.trials),
        wording.count(task.failures),
        wording.milliseconds(task.untuned_ms),
        wording.milliseconds(task.best_ms),
        wording.number(task.best_gflops) if task.best_gflops else "–",
        f"{task.share:.0%}",
    )


def is_active(task: TaskStatus) -> bool:
    return task.phase not in ("waiting", "stopped")
