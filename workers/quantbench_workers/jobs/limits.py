"""Hold a job to its deadline, its memory and its scratch space, on a worker or in a local run."""

import os
import time
from contextlib import suppress
from pathlib import Path

import psutil

from quantbench.errors import QuantbenchError
from quantbench.settings import Settings
from quantbench_workers.devices.cpu import usable_memory_bytes
from quantbench_workers.process.fork_server import IDLE_NAME

_SECONDS_BETWEEN_CHECKS = 2  # for each, every process of the host is looked at
_SHARE_FOR_COUNTING_FILES = 0.005  # of the time, since an archive may hold very many


class JobLimits:
    """The clock starts when this is made."""

    def __init__(self, settings: Settings, scratch: Path | None = None) -> None:
        self._hours, self._scratch_gb = settings.job_hours, settings.job_scratch_gb
        self._memory_gb = settings.job_memory_gb or 0.9 * usable_memory_bytes() / 1e9
        self.scratch = scratch
        self._started = time.monotonic()
        self._due = self._files_due = self._started + _SECONDS_BETWEEN_CHECKS

    def check(self) -> None:
        """Call it several times a second. It raises if the job must end."""
        if (now := time.monotonic()) - self._started > self._hours * 3600:
            raise QuantbenchError(
                f"It passed its deadline of {self._hours:g} hours.",
                "QUANTBENCH_JOB_HOURS sets that where the job runs.",
            )
        if now >= self._due:
            self._check_memory()
            if self.scratch and now >= self._files_due:
                self._check_scratch(self.scratch)
            self._due = time.monotonic() + _SECONDS_BETWEEN_CHECKS

    def _check_memory(self) -> None:
        if (used := _bytes_in_children() / 1e9) > self._memory_gb:
            raise QuantbenchError(
                f"It used {used:.2f} GB of memory, and its limit is {self._memory_gb:.2f}.",
                "Use fewer variants or smaller sizes, or raise QUANTBENCH_JOB_MEMORY_GB where the "
                "job runs.",
            )

    def _check_scratch(self, scratch: Path) -> None:
        started = time.thread_time()
        if (used := _bytes_under(scratch) / 1e9) > self._scratch_gb:
            raise QuantbenchError(
                f"It wrote {used:.3g} GB to {scratch.parent}, and its limit is "
                f"{self._scratch_gb:g}.",
                "Use fewer samples, or raise QUANTBENCH_JOB_SCRATCH_GB where the job runs.",
            )
        pause = (time.thread_time() - started) / _SHARE_FOR_COUNTING_FILES
        self._files_due = time.monotonic() + pause


def _bytes_in_children() -> int:
    """Less mapped files, such as libraries and weights, which they share, and less idle forks."""
    total = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error, ProcessLookupError):
            memory = process.memory_info()
            # Ours have sessions of their own. The others are a caller's, such as a DataLoader's.
            if process.name() != IDLE_NAME and os.getsid(process.pid) != os.getsid(0):
                total += memory.rss - getattr(memory, "shared", 0)
    return total


def _bytes_under(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):  # it has just been deleted
                total += Path(parent, name).lstat().st_size
    return total
