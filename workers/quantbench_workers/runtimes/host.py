"""Facts about this machine's processor."""

import math
import os
import platform
from contextlib import suppress
from pathlib import Path

from pydantic import JsonValue

from quantbench.version import __version__

_RELEVANT_INSTRUCTIONS = (
    *("avx2", "avx512f", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_int8", "amx_bf16"),
    *("asimddp", "i8mm", "bf16", "sve"),
)


def usable_cores() -> int:
    """Count the cores that affinity and a container's quota leave to this process."""
    cores = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    with suppress(OSError, ValueError):  # no cgroup, or a quota of "max"
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def processor_name() -> str:
    return _cpuinfo("model name") or platform.processor() or platform.machine()


def environment() -> dict[str, JsonValue]:
    present = (_cpuinfo("flags") or _cpuinfo("Features")).split()
    return {
        "processor": processor_name(),
        "instruction_sets": [name for name in _RELEVANT_INSTRUCTIONS if name in present],
        "usable_cores": usable_cores(),
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "python": platform.python_version(),
        "quantbench": __version__,
    }


def _cpuinfo(field: str) -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            name, _, value = line.partition(":")
            if name.strip() == field:
                return value.strip()
    return ""
