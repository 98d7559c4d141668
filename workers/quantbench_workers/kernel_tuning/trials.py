"""What one lane does over and over: search, build a batch, and measure it."""

import logging
import math
import time
from dataclasses import dataclass, field
from random import Random

import numpy as np

from quantbench.errors import Crashed, QuantbenchError
from quantbench.schema.kernel_tuning import Task, Trial
from quantbench_workers.kernel_tuning.builder_runner import Workshop
from quantbench_workers.kernel_tuning.scheduler import Board
from quantbench_workers.kernel_tuning.search import Search
from quantbench_workers.kernel_tuning.sketch import Candidate, Sketch, Timed
from quantbench_workers.kernel_tuning.tuner_process import Lane

log = logging.getLogger(__name__)

BUILD_SECONDS = 15.0
RUN_SECONDS = 5.0  # on top of twenty calls of the untuned kernel
_MOST_INVALID = 500  # in a row, after which a task has no valid candidate left
_TOLERANCE = {"float16": 5e-2, "float32": 1e-3, "float64": 1e-3}  # of the largest output
_LEAST_MATCHING = 0.9  # a sum in another order may round the other way


@dataclass
class Trials:
    lane: Lane
    board: Board
    search: Search
    rng: Random
    _sketches: dict[str, list[Sketch]] = field(default_factory=dict)

    def run(self) -> None:
        while True:
            with self.board.batch() as batch:
                if batch is None:
                    return
                task, size = batch
                self._measure(task, self._build(task, size))

    def _build(self, task: Task, size: int) -> dict[Candidate, str]:
        """Those that were built, with their traces."""
        self.board.enter(task, "searching")
        with self.lane.beside_others():
            sketches = self._sketches_of(task)
            candidates = self.search.candidates(task.key, sketches, self.rng)
        self.board.enter(task, "building")
        built: dict[Candidate, str] = {}
        invalid = 0
        while size and self.board.has_time:
            if invalid == _MOST_INVALID or (candidate := next(candidates, None)) is None:
                has_more = invalid < _MOST_INVALID and self.search.has_untried(
                    task.key, sketches, self.rng
                )
                self.board.close(task, for_good=not has_more)
                break
            try:
                with self.lane.beside_others():
                    if (settled := self._settled(candidate)) is None:
                        invalid += 1
                        continue
                    candidate = settled
                    built[candidate] = self.lane.call_within(
                        BUILD_SECONDS, Workshop.build_settled, task.key, candidate.key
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
        if (decisions := self.lane.call_within(BUILD_SECONDS, Workshop.settle, candidate)) is None:
            return None
        settled = candidate._replace(decisions=decisions)
        return settled if settled == candidate or self.search.take(settled) else None

    def _sketches_of(self, task: Task) -> list[Sketch]:
        self.lane.start()  # which must work, whatever the task
        if task.key not in self._sketches:
            self._sketches[task.key] = []
            try:
                self._sketches[task.key] = self.lane.call_within(
                    math.inf, Workshop.sketches, task.key
                )
            except QuantbenchError as error:
                log.warning("%s is left as it is. %s", task.name, error)
        return self._sketches[task.key]

    def _measure(self, task: Task, built: dict[Candidate, str]) -> None:
        if not built:
            return
        limit = RUN_SECONDS + 20 * task.untuned_ms / 1e3
        with self.lane.alone():
            self.board.enter(task, "measuring")
            for candidate in list(built):
                trace, started = built.pop(candidate), time.monotonic()
                try:
                    timed = self.lane.call_within(
                        limit, Workshop.measure, task.key, candidate.key, self.board.best_ms(task)
                    )
                except QuantbenchError as error:
                    self._record(candidate, failure=error.cause)
                    self.lane.close()  # after any error, a GPU's context is of no more use
                    self.search.give_back(built)
                    return
                spent = time.monotonic() - started
                if _matches(timed, task):
                    self._record(candidate, spent, ms=timed.ms, trace=trace)
                else:
                    self._record(candidate, spent, failure="It gave other outputs.")

    def _record(self, candidate: Candidate, seconds: float = 0.0, **outcome: object) -> None:
        trial = Trial.model_validate({"key": candidate.key, **candidate._asdict(), **outcome})
        self.search.learn(trial)
        self.board.add(trial, seconds)


def _matches(timed: Timed, task: Task) -> bool:
    wanted = np.array(task.some_outputs)
    largest = np.abs(wanted).max(initial=0)
    allowed = _TOLERANCE[timed.dtype] * largest if timed.dtype in _TOLERANCE else 1
    close = np.abs(np.array(timed.outputs) - wanted) <= allowed
    return bool(close.sum() >= _LEAST_MATCHING * len(close))
