"""Each task's best time so far, and from that, where the next trials are best spent."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from quantbench.schema.kernel_tuning import ExtractedTasks, KernelTask

_REAL_GAIN = 0.99  # a smaller one is noise, and does not renew a task's patience
_HEAD_START = 8  # trials that each task counts as having had, so that trivial ones can wait


class Tried(Protocol):
    @property
    def task(self) -> str: ...
    @property
    def ms(self) -> float | None: ...


@dataclass
class TaskScore:
    best_ms: float
    earlier: int = 0
    trials: int = 0
    failures: int = 0
    since_gain: int = 0


class Scores:
    def __init__(
        self, survey: ExtractedTasks, earlier: Iterable[Tried], own: Iterable[Tried]
    ) -> None:
        self._survey = survey
        self._scores = {task.key: TaskScore(task.untuned_ms) for task in survey.tasks}
        for trial in earlier:
            score = self[trial.task]
            score.best_ms = min(score.best_ms, trial.ms or score.best_ms)
            score.earlier += 1
        for trial in own:
            self.add(trial)

    def __getitem__(self, task: str) -> TaskScore:
        return self._scores[task]

    def add(self, trial: Tried) -> None:
        score = self[trial.task]
        ms = trial.ms or score.best_ms
        score.trials += 1
        score.failures += trial.ms is None
        score.since_gain = 0 if ms < _REAL_GAIN * score.best_ms else score.since_gain + 1
        score.best_ms = min(score.best_ms, ms)

    def latency_ms(self, subject: str) -> float:
        return sum(x.calls.get(subject, 0) * self[x.key].best_ms for x in self._survey.tasks)

    def shares(self) -> dict[str, float]:
        """Of each subject's own latency, so that a slow variant does not take all the trials."""
        subjects = self._survey.subjects
        worth = {x: subjects[x] / sum(subjects.values()) / self.latency_ms(x) for x in subjects}
        return {
            task.key: self[task.key].best_ms * sum(worth[x] * n for x, n in task.calls.items())
            for task in self._survey.tasks
        }

    def most_deserving(
        self, tasks: Iterable[KernelTask], under_way: dict[str, int]
    ) -> KernelTask | None:
        """In the long run, each task's trials are in proportion to its share of the time."""
        shares = self.shares()

        def claim(task: KernelTask) -> float:
            had = self[task.key].earlier + self[task.key].trials + under_way.get(task.key, 0)
            return shares[task.key] / (_HEAD_START + had)

        return max(tasks, key=claim, default=None)
