"""A builder whose candidates go wrong, each in the way that its turn says."""

import os
import signal
import time

from quantbench.schema.kernel_tuning import Decisions
from quantbench_workers.kernel_tuning.builder_runner import BuilderRunner
from quantbench_workers.kernel_tuning.sketch import Candidate, Timed

FAULTS = {
    ("settle", 1): "crash",
    ("build", 2): "crash",
    ("measure", 1): "hang",
    ("measure", 3): "lie",
}


class FaultyBuilderRunner(BuilderRunner):
    def settle(self, candidate: Candidate) -> Decisions | None:
        self._fault("settle")
        return super().settle(candidate)

    def build_settled(self, task: str, key: str) -> str:
        self._fault("build")
        return super().build_settled(task, key)

    def measure(self, task: str, key: str, best_ms: float | None) -> Timed:
        fault, timed = self._fault("measure"), super().measure(task, key, best_ms)
        if fault == "hang":
            time.sleep(600)
        wrong = {"outputs": timed.outputs[::-1], "ms": 1e-6}
        return timed.model_copy(update=wrong) if fault == "lie" else timed

    def _fault(self, step):
        """Turns are counted in a file, since a fault ends the process."""
        with (self._folder / step).open("ab") as turns:
            turns.write(b".")
            fault = FAULTS.get((step, turns.tell()))
        if fault == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        return fault
