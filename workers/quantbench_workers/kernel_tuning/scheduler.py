"""What a slice's tuners share: the budget, the scores, and what each is doing."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock, get_ident

from quantbench.planning.tuning_scores import Scores
from quantbench.schema.kernel_tuning import (
    Activity,
    Assignment,
    ExtractedTasks,
    KernelTask,
    KernelTrial,
    Phase,
    TuningHistory,
)

_BATCH = 8  # candidates that are built before the device is taken to measure them


class TaskScheduler:
    def __init__(
        self,
        survey: ExtractedTasks,
        history: TuningHistory,
        assignment: Assignment,
        patience: int,
        tuners: int,
    ) -> None:
        self._tasks, self._patience, self._tuners = survey.tasks, patience, tuners
        self._scores = Scores(survey, history.earlier, history.own)
        self._deadline = time.monotonic() + assignment.seconds
        self._unspent = assignment.trials
        self._under_way = Counter[str]()
        self._closed = set(history.exhausted)
        self._drained: dict[str, bool] = {}  # task: whether for good
        self._phases: dict[int, tuple[str, Phase]] = {}
        self._measuring_seconds = 0.0
        self._finished: list[KernelTrial] = []
        self._lock = Lock()

    @property
    def has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def stop(self) -> None:
        self._deadline = 0

    @contextmanager
    def batch(self) -> Iterator[tuple[KernelTask, int] | None]:
        """A task, and how many trials to give it. Those that are not made are free again."""
        with self._lock:
            free = self._unspent - self._under_way.total()
            able = (x for x in self._tasks if x.key not in self._closed and self._patience_left(x))
            task = self._scores.most_deserving(able, self._under_way)
            # Smaller towards the end, so that a small budget reaches several tasks and every core.
            size = min(_BATCH, free, max(self._unspent // (4 * self._tuners), 1))
            if not (task and self.has_time and size > 0):
                task = None
            else:
                size = min(size, self._patience_left(task))
                self._under_way[task.key] += size
        try:
            yield (task, size) if task else None
        finally:
            with self._lock:
                self._phases.pop(get_ident(), None)
                if task:
                    self._under_way[task.key] -= size

    def enter(self, task: KernelTask, phase: Phase) -> None:
        with self._lock:
            self._phases[get_ident()] = task.key, phase

    def best_ms(self, task: KernelTask) -> float:
        return self._scores[task.key].best_ms

    def add(self, trial: KernelTrial, measuring_seconds: float = 0.0) -> None:
        with self._lock:
            is_best = trial.ms is not None and trial.ms < self._scores[trial.task].best_ms
            self._finished.append(trial if is_best else trial.model_copy(update={"trace": None}))
            self._scores.add(trial)
            self._unspent -= 1
            self._measuring_seconds += measuring_seconds

    def close(self, task: KernelTask, *, for_good: bool) -> None:
        """Otherwise only this slice has nothing left to try on it."""
        with self._lock:
            self._closed.add(task.key)
            self._drained[task.key] = for_good

    def news(self, busy_seconds: float) -> tuple[Activity, tuple[KernelTrial, ...]]:
        """With the trials that have finished since it was last asked."""
        with self._lock:
            finished, self._finished = tuple(self._finished), []
            activity = Activity(
                phases=dict(self._phases.values()),
                busy_seconds=busy_seconds,
                measuring_seconds=self._measuring_seconds,
                drained=tuple(self._drained),
                exhausted=tuple(task for task, for_good in self._drained.items() if for_good),
            )
        return activity, finished

    def _patience_left(self, task: KernelTask) -> int:
        return max(self._patience - self._scores[task.key].since_gain, 0)
