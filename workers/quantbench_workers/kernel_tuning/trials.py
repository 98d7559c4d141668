"""What one tuner does over and over: search, build a batch, and measure it."""

import logging
import math
import time
from dataclasses import dataclass, field
from random import Random

import numpy as np

from quantbench.errors import Crashed, QuantbenchError
from quantbench.schema.kernel_tuning import KernelTask, KernelTrial
from quantbench_workers.kernel_tuning.builder_runner import BuilderRunner
from quantbench_workers.kernel_tuning.scheduler import TaskScheduler
from quantbench_workers.kernel_tuning.search import Search
from quantbench_workers.kernel_tuning.sketch import Candidate, Sketch, Timed
from quantbench_workers.kernel_tuning.tuner_process import TunerProcess

log = logging.getLogger(__name__)

BUILD_SECONDS = 15.0
RUN_SECONDS = 5.0  # on top of twenty calls of the untuned kernel
_MOST_INVALID = 500  # in a row, after which a task has no valid candidate left
_TOLERANCE = {"float16": 5e-2, "float32": 1e-3, "float64": 1e-3}  # of the largest output
_LEAST_MATCHING = 0.9  # a sum in another order may round the other way


@dataclass
class Trials:
    tuner: TunerProcess
    scheduler: TaskScheduler
    search: Search
    rng: Random
    _sketches: dict[str, list[Sketch]] = field(default_factory=dict)

    def run(self) -> None:
        while True:
            with self.scheduler.batch() as batch:
                if batch is None:
                    return
                task, size = batch
                self._measure(task, self._build(task, size))

    def _build(self, task: KernelTask, size: int) -> dict[Candidate, str]:
        """Those that were built, with their traces."""
        self.scheduler.enter(task, "searching")
        with self.tuner.beside_others():
            sketches = self._sketches_of(task)
            candidates = self.search.candidates(task.key, sketches, self.rng)
        self.scheduler.enter(task, "building")
        built: dict[Candidate, str] = {}
        invalid = 0
        while size and self.scheduler.has_time:
            if invalid == _MOST_INVALID or (candidate := next(candidates, None)) is None:
                has_more = invalid < _MOST_INVALID and self.search.has_untried(
                    task.key, sketches, self.rng
                )
                self.scheduler.close(task, for_good=not has_more)
                break
            try:
                with self.tuner.beside_others():
                    if (settled := self._settled(candidate)) is None:
                        invalid += 1
                        continue
                    candidate = settled
                    built[candidate] = self.tuner.call_within(
                        BUILD_SECONDS, BuilderRunner.build_settled, task.key, candidate.key
                    )
            except QuantbenchError as error:
                self._record(candidate, failure=error.cause)
                if isinstance(error, Crashed):
                    self.search.give_back(built)
                    return {}
            size, invalid = size - 1, 0
        return built

    def _settled(self, candidate: Candidate) -> Candidate | None:
        """As TVM takes it. None if it is not valid, or turns out to be another's or a known one."""
        if (
            decisions := self.tuner.call_within(BUILD_SECONDS, BuilderRunner.settle, candidate)
        ) is None:
            return None
        settled = candidate._replace(decisions=decisions)
        return settled if settled == candidate or self.search.take(settled) else None

    def _sketches_of(self, task: KernelTask) -> list[Sketch]:
        self.tuner.start()  # which must work, whatever the task
        if task.key not in self._sketches:
            self._sketches[task.key] = []
            try:
                self._sketches[task.key] = self.tuner.call_within(
                    math.inf, BuilderRunner.sketches, task.key
                )
            except QuantbenchError as error:
                log.warning("%s is left as it is. %s", task.name, error)
        return self._sketches[task.key]

    def _measure(self, task: KernelTask, built: dict[Candidate, str]) -> None:
        if not built:
            return
        limit = RUN_SECONDS + 20 * task.untuned_ms / 1e3
        with self.tuner.alone():
            self.scheduler.enter(task, "measuring")
            for candidate in list(built):
                trace, started = built.pop(candidate), time.monotonic()
                try:
                    timed = self.tuner.call_within(
                        limit,
                        BuilderRunner.measure,
                        task.key,
                        candidate.key,
                        self.scheduler.best_ms(task),
                    )
                except QuantbenchError as error:
                    self._record(candidate, failure=error.cause)
                    self.tuner.close()  # after any error, a GPU's context is of no more use
                    self.search.give_back(built)
                    return
                spent = time.monotonic() - started
                if _matches(timed, task):
                    self._record(candidate, spent, ms=timed.ms, trace=trace)
                else:
                    self._record(candidate, spent, failure="It gave other outputs.")

    def _record(self, candidate: Candidate, seconds: float = 0.0, **outcome: object) -> None:
        trial = KernelTrial.model_validate({"key": candidate.key, **candidate._asdict(), **outcome})
        self.search.learn(trial)
        self.scheduler.add(trial, seconds)


def _matches(timed: Timed, task: KernelTask) -> bool:
    wanted = np.array(task.some_outputs)
    largest = np.abs(wanted).max(initial=0)
    allowed = _TOLERANCE[timed.dtype] * largest if timed.dtype in _TOLERANCE else 1
    close = np.abs(np.array(timed.outputs) - wanted) <= allowed
    return bool(close.sum() >= _LEAST_MATCHING * len(close))
