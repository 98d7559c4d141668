"""What the system says of a process that is being timed: its memory, and what got in its way."""

import resource
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import psutil

from quantbench.schema.result import Noise
from quantbench_workers.devices import cgroups

_INHERITED_LIMIT, _CEILING = resource.getrlimit(resource.RLIMIT_DATA)


def resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)


def peak_bytes() -> int:
    # On Linux, getrusage would give the parent's peak if that was higher.
    if kilobytes := _number(Path("/proc/self/status"), "VmHWM:"):
        return kilobytes * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def keep_within_free_memory() -> None:
    """Make too large a batch fail in this process, before the machine swaps or kills another."""
    if sys.platform != "linux":
        return
    free = min(psutil.virtual_memory().available, cgroups.free_memory_bytes())
    limit = psutil.Process().memory_info().data + int(0.9 * free)
    if _INHERITED_LIMIT != resource.RLIM_INFINITY:
        limit = min(limit, _INHERITED_LIMIT)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, _CEILING))


class Clocks(NamedTuple):
    """Running totals, in seconds."""

    wall: float
    others: float  # on all cores together
    waiting: float  # of all of this process's threads together
    stolen: float  # from all cores together

    @classmethod
    def read(cls, helpers: Iterable[psutil.Process] = ()) -> Self:
        """`helpers` share this process's work, and so are not among the others."""
        own = time.process_time() + sum(sum(each.cpu_times()[:2]) for each in helpers)
        system = psutil.cpu_times()
        throttled = cgroups.throttled_seconds()
        return cls(
            wall=time.perf_counter(),
            others=system.user + system.nice + system.system - own,
            waiting=_waiting_seconds(),
            stolen=(getattr(system, "steal", 0) + throttled),
        )

    def noise_since(self, earlier: Self, threads: int) -> Noise:
        wall, others, waiting, stolen = (
            now - then for now, then in zip(self, earlier, strict=True)
        )
        # The system counts in ticks, so `others` may be negative; over many turns that evens out.
        return Noise(
            other_cores=others / wall,
            waiting=max(waiting, 0) / wall / threads,
            stolen=stolen / (wall * threads + max(others, 0)),
        )


def _waiting_seconds() -> float:
    nanoseconds = 0
    for statistics in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError, IndexError):  # the thread has ended
            nanoseconds += int(statistics.read_text().split()[1])
    return nanoseconds / 1e9


def _number(path: Path, key: str) -> int:
    """The figure after `key` in a file of the kernel's, or 0 where there is none."""
    with suppress(OSError, ValueError):
        words = path.read_text().split()
        return int(words[words.index(key) + 1])
    return 0
