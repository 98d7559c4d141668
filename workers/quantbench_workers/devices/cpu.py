"""Facts about this machine's processor."""

import os
import platform
from contextlib import suppress
from itertools import chain
from pathlib import Path

import psutil
from pydantic import JsonValue

from quantbench.version import __version__
from quantbench_workers.devices import cgroups

_FOR_INT8 = ("avx_vnni", "avx512_vnni", "amx_int8", "asimddp", "i8mm")
_FOR_FLOATS = {"fp16": ("avx512_fp16", "asimdhp"), "bf16": ("avx512_bf16", "amx_bf16", "bf16")}
_RELEVANT_INSTRUCTIONS = ("avx2", "avx512f", "sve", *chain(*_FOR_FLOATS.values()), *_FOR_INT8)


def usable_cores() -> int:
    """Count the cores that affinity and a cgroup's quota leave to this process."""
    return min(_core_limits().values())


def usable_memory_bytes() -> int:
    """The machine's, or a cgroup's limit."""
    return min(int(psutil.virtual_memory().total), cgroups.memory_limit_bytes())


def _core_limits() -> dict[str | None, int]:
    """By what sets the limit; None is the machine itself."""
    limits: dict[str | None, int] = {None: os.cpu_count() or 1}
    if hasattr(os, "sched_getaffinity"):
        limits["the process's affinity"] = len(os.sched_getaffinity(0))
    if quota := cgroups.cpu_quota():
        limits[f"the {'container' if quota.is_a_containers else 'cgroup'}'s CPU quota"] = (
            quota.cores
        )
    return limits


def processor_name() -> str:
    return _cpuinfo("model name") or platform.processor() or platform.machine()


def instruction_sets() -> list[str]:
    return [name for name in _RELEVANT_INSTRUCTIONS if name in _flags()]


def environment() -> dict[str, JsonValue]:
    present = _flags()
    native = (name for name, sets in _FOR_FLOATS.items() if any(x in present for x in sets))
    limits = _core_limits()
    return {
        "processor": processor_name(),
        "instruction_sets": [*instruction_sets()],
        # None where the system does not tell, which is not the same as having none.
        "int8_instructions": [name for name in _FOR_INT8 if name in present] if present else None,
        "native_floats": [*native] if present else None,
        "sparse_kernels": False,
        "usable_cores": usable_cores(),
        "cores_limited_by": min(limits, key=limits.__getitem__),
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "python": platform.python_version(),
        "quantbench": __version__,
    }


def _flags() -> list[str]:
    return (_cpuinfo("flags") or _cpuinfo("Features")).split()


def _cpuinfo(field: str) -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            name, _, value = line.partition(":")
            if name.strip() == field:
                return value.strip()
    return ""
