"""Limits that a container, systemd or Slurm sets through cgroups, of version 1 or 2.

A process is held to those of its own group, and of every group above it.
"""

import math
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

PROCESS = Path("/proc/self")


class Quota(NamedTuple):
    cores: int
    is_a_containers: bool  # which sees its own group as the root


def cpu_quota() -> Quota | None:
    quotas = []
    for folder, is_root in _groups("cpu"):
        words = _words(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        with suppress(ValueError):  # there is none, or it is "max"
            quota, period = map(int, words)
            quotas += [Quota(math.ceil(quota / period), is_root)] if quota > 0 else []
    return min(quotas, default=None)


def throttled_seconds() -> float:
    """A running total of the time for which quotas have held the process back."""
    counts = [_figures(folder / "cpu.stat") for folder, _ in _groups("cpu")]
    seconds = (x.get("throttled_usec", 0) / 1e6 + x.get("throttled_time", 0) / 1e9 for x in counts)
    return sum(seconds)


def memory_limit_bytes() -> int:
    return min((limit for _, limit in _memory_limits()), default=sys.maxsize)


def free_memory_bytes() -> int:
    """Cached files do not count as used, since the kernel drops them first."""
    free = sys.maxsize
    for folder, limit in _memory_limits():
        used = _figures(folder / "memory.stat")
        free = min(free, limit - used.get("anon", used.get("total_rss", 0)))
    return max(free, 0)


def _memory_limits() -> Iterator[tuple[Path, int]]:
    for folder, _ in _groups("memory"):
        # Past memory.high, a process is not killed, but all but stopped.
        limits = _words(folder, "memory.max", "memory.high", "memory.limit_in_bytes")
        yield from ((folder, int(each)) for each in limits if each.isdigit())


@cache
def _groups(controller: str) -> list[tuple[Path, bool]]:
    """The folders from the process's own group upwards, each with whether it is the last."""
    paths: dict[str, PurePosixPath] = {}  # by controller; version 2 has one for all, under no name
    for line in _text(PROCESS / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        paths |= dict.fromkeys(controllers.split(","), PurePosixPath(path))
    is_version_1 = controller in paths
    own = paths.get(controller if is_version_1 else "", PurePosixPath("/"))
    for line in _text(PROCESS / "mountinfo").splitlines():
        place, _, source = line.partition(" - ")
        (root, mount), kind = place.split()[3:5], source.split()
        has_it = kind[0] == "cgroup" and controller in kind[-1].split(",")
        if has_it if is_version_1 else kind[0] == "cgroup2":
            below = own.relative_to(root) if own.is_relative_to(root) else PurePosixPath()
            return [(Path(mount, each), not each.parts) for each in (below, *below.parents)]
    return []


def _figures(file: Path) -> dict[str, int]:
    words = _text(file).split()
    return {name: int(value) for name, value in zip(words[::2], words[1::2], strict=False)}


def _words(folder: Path, *files: str) -> list[str]:
    """Of those of the files that this version has."""
    return [word for file in files for word in _text(folder / file).split()]


def _text(file: Path) -> str:
    with suppress(OSError):
        return file.read_text(errors="replace")
    return ""
