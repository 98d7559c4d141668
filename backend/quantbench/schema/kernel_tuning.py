"""The values that tuning stores and sends."""

import json
from collections.abc import Iterable
from typing import Literal

from quantbench.record import Open, Record
from quantbench.schema.assets import Manifest

Phase = Literal["waiting", "searching", "building", "measuring", "stopped"]
Decisions = tuple[tuple[int, ...], ...]  # for each knob of a sketch: tile sizes, or one choice

# Every candidate hashes into one of these, and no two slices hold one at the same time.
BUCKETS = 64


class KernelTask(Record):
    """A kernel, which any number of layers, variants and models may share."""

    key: str  # the hash of what it computes
    name: str
    flops: float
    untuned_ms: float
    some_outputs: tuple[float, ...]  # of the untuned kernel, which every candidate must match
    calls: dict[str, int]  # by subject, such as "int8 at batch size 1"


class ExtractedTasks(Record):
    """What there is to tune in one run, on one kind of machine."""

    kind: Literal["survey"] = "survey"
    machine: str
    threads: int
    subjects: dict[str, float]  # each with how much it counts
    tasks: tuple[KernelTask, ...]
    kernels: Manifest  # a file for each task, by its key

    @property
    def target(self) -> str:
        """Records hold only for this."""
        return f"{self.machine}, threads {self.threads}"


class KernelTrial(Record):
    """One candidate schedule for a task, built and measured."""

    task: str
    key: str  # the hash of its sketch and decisions
    sketch: str
    decisions: Decisions
    ms: float | None = None
    failure: str | None = None
    # MetaSchedule's own JSON, which does not depend on our sketches. Only of the best so far.
    trace: str | None = None


class Assignment(Record):
    """What one slice may spend."""

    trials: int
    seconds: float
    buckets: tuple[int, ...]


class Activity(Record):
    """What a slice is doing, and in the end what it did."""

    kind: Literal["activity"] = "activity"
    phases: dict[str, Open[Phase]] = {}  # by task
    busy_seconds: float = 0.0  # of each core, on average
    measuring_seconds: float = 0.0
    drained: tuple[str, ...] = ()  # tasks that have no untried candidate in its buckets
    exhausted: tuple[str, ...] = ()  # or in any


class TaskStatus(Record):
    name: str
    phase: Open[Phase]
    trials: int  # of this run, like `failures`
    failures: int
    untuned_ms: float
    best_ms: float
    best_gflops: float
    share: float  # of the time that is left to win


class WorkerStatus(Record):
    """Shares of the time for which the tuning has run."""

    name: str
    trials: int
    busy: float  # its cores, on average
    measuring: float  # its device


class TuningEstimate(Record):
    """A variant's latency as the sum of its kernels' own, each timed alone."""

    subject: str
    untuned_ms: float
    best_ms: float


class TuningStatus(Record):
    """How far one run's tuning on one runtime has come."""

    runtime: str
    target: str
    trials: int
    failures: int
    earlier_trials: int  # of other runs, on the same tasks
    seconds: float
    seconds_left: float | None
    done: float  # the share of the budget
    estimates: tuple[TuningEstimate, ...]
    tasks: tuple[TaskStatus, ...]  # those with the most time first
    workers: tuple[WorkerStatus, ...]


class TuningHistory(Record):
    """What a job is told of the tuning so far."""

    status: TuningStatus
    earlier: tuple[KernelTrial, ...]
    own: tuple[KernelTrial, ...]
    exhausted: tuple[str, ...] = ()


def records_file(histories: Iterable[TuningHistory]) -> str:
    lines = (
        {"target": history.status.target, **trial.model_dump(mode="json")}
        | {"trace": trial.trace and json.loads(trial.trace)}
        for history in histories
        for trial in (*history.earlier, *history.own)
    )
    return "".join(json.dumps(line) + "\n" for line in lines)
