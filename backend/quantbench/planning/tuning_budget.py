"""One run's tuning on one runtime, at one moment: how far it is, and what to hand out next."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from quantbench.planning.tuning_scores import Scores, Tried
from quantbench.schema.kernel_tuning import (
    BUCKETS,
    Activity,
    Assignment,
    ExtractedTasks,
    KernelTask,
    TaskStatus,
    TuningEstimate,
    TuningStatus,
    WorkerStatus,
)
from quantbench.schema.options.kernel_tuning import MAX_TRIALS, Tune

# Starting a slice takes seconds, and other runs' jobs get their turn only between slices.
_SLICE_SECONDS = (60, 300)
_MOST_TIMES_DRAINED = 3
_FEWEST_SECONDS = 5  # that are worth another start


class Slice(NamedTuple):
    """A job of trials that has started."""

    worker: str
    assignment: Assignment
    activity: Activity
    trials: int
    started_at: datetime
    ended_at: datetime | None = None
    failed: bool = False


@dataclass(frozen=True)
class TuningBudget:
    runtime: str
    settings: Tune | None  # None if it only uses earlier records
    survey: ExtractedTasks
    earlier: Sequence[Tried]
    own: Sequence[Tried]
    slices: Sequence[Slice]
    now: datetime

    def next_assignment(self, workers: int) -> Assignment | None:
        """For one of that many workers. None while all that is left is in others' hands."""
        free = set(range(BUCKETS)).difference(*(x.assignment.buckets for x in self._running))
        promised = sum(max(x.assignment.trials - x.trials, 0) for x in self._running)
        trials, seconds = self.trials_left - promised, self.seconds_left
        is_broken = any(each.failed for each in self.slices)
        is_late = self.slices and seconds < _FEWEST_SECONDS
        buckets = max(BUCKETS // workers, 1)
        if len(free) < buckets or not self._open_tasks or trials <= 0 or is_broken or is_late:
            return None
        shortest, longest = _SLICE_SECONDS
        length = min(max(self._seconds / 4, shortest), longest)
        return Assignment(
            trials=min(math.ceil(self.trials_left / workers), trials),
            seconds=seconds if seconds < 1.5 * length else length,
            # Other ones each time, or some candidates would never be anyone's.
            buckets=tuple(random.sample(sorted(free), buckets)),
        )

    @property
    def trials_left(self) -> int:
        return (self.settings.trials or MAX_TRIALS) - len(self.own) if self.settings else 0

    @property
    def seconds_left(self) -> float:
        minutes = self.settings and self.settings.minutes
        return minutes * 60 - self._seconds if minutes else math.inf

    def status(self) -> TuningStatus:
        scores, spent = self._scores, self._seconds
        done = max(
            len(self.own) / max(len(self.own) + self.trials_left, 1),
            spent / (spent + self.seconds_left),
        )
        by_trials = spent / len(self.own) * self.trials_left if self.own else math.inf
        left = max(min(by_trials, self.seconds_left), 0)
        tasks = map(self._task_status, self.survey.tasks)
        return TuningStatus(
            runtime=self.runtime,
            target=self.survey.target,
            trials=len(self.own),
            failures=sum(each.ms is None for each in self.own),
            earlier_trials=len(self.earlier),
            seconds=spent,
            seconds_left=left if self._running and left < math.inf else None,
            done=min(done, 1),
            estimates=tuple(
                TuningEstimate(
                    subject=subject,
                    untuned_ms=sum(
                        x.calls.get(subject, 0) * x.untuned_ms for x in self.survey.tasks
                    ),
                    best_ms=scores.latency_ms(subject),
                )
                for subject in self.survey.subjects
            ),
            tasks=tuple(sorted(tasks, key=lambda each: -each.share)),
            workers=tuple(map(self._worker_status, dict.fromkeys(x.worker for x in self.slices))),
        )

    @cached_property
    def exhausted(self) -> set[str]:
        # What is left in others' buckets may be invalid, which only trying it would show.
        drained = Counter(task for each in self.slices for task in each.activity.drained)
        given_up = {task for task, times in drained.items() if times >= _MOST_TIMES_DRAINED}
        return given_up.union(*(each.activity.exhausted for each in self.slices))

    @cached_property
    def _scores(self) -> Scores:
        return Scores(self.survey, self.earlier, self.own)

    @cached_property
    def _shares(self) -> dict[str, float]:
        return self._scores.shares()

    @cached_property
    def _running(self) -> list[Slice]:
        return [each for each in self.slices if each.ended_at is None]

    @cached_property
    def _open_tasks(self) -> set[str]:
        patience = self.settings.patience if self.settings else 0
        keys = (task.key for task in self.survey.tasks)
        return {key for key in keys if self._scores[key].since_gain < patience} - self.exhausted

    @cached_property
    def _seconds(self) -> float:
        """For which any slice ran. Waiting for a worker uses up no budget."""
        total, counted_until = 0.0, None
        for each in sorted(self.slices, key=lambda each: each.started_at):
            start = max(each.started_at, counted_until or each.started_at)
            counted_until = max(each.ended_at or self.now, start)
            total += (counted_until - start).total_seconds()
        return total

    def _task_status(self, task: KernelTask) -> TaskStatus:
        score = self._scores[task.key]
        phases = (each.activity.phases.get(task.key) for each in self._running)
        is_open = task.key in self._open_tasks
        return TaskStatus(
            name=task.name,
            phase=next(filter(None, phases), "waiting" if is_open else "stopped"),
            trials=score.trials,
            failures=score.failures,
            untuned_ms=task.untuned_ms,
            best_ms=score.best_ms,
            best_gflops=task.flops / score.best_ms / 1e6,
            share=self._shares[task.key],
        )

    def _worker_status(self, name: str) -> WorkerStatus:
        own, whole = [each for each in self.slices if each.worker == name], self._seconds or 1
        return WorkerStatus(
            name=name,
            trials=sum(each.trials for each in own),
            busy=min(sum(each.activity.busy_seconds for each in own) / whole, 1),
            measuring=min(sum(each.activity.measuring_seconds for each in own) / whole, 1),
        )
