"""One file for each runtime, and one line for it here."""

from quantbench.spec import RUNTIME_NAMES
from quantbench_workers.runtimes.base import Available, Runtime, Unavailable
from quantbench_workers.runtimes.onnxruntime_cpu import OnnxRuntimeCpu

__all__ = ["RUNTIMES", "Available", "Unavailable", "probe", "probe_all"]

RUNTIMES: dict[str, Runtime] = {
    "onnxruntime-cpu": OnnxRuntimeCpu(),
}


def probe(name: str) -> Available | Unavailable:
    if name not in RUNTIMES:
        return Unavailable(reason=f"This version of quantbench cannot measure on {name}.")
    return RUNTIMES[name].probe()


def probe_all() -> dict[str, Available | Unavailable]:
    return {name: probe(name) for name in RUNTIME_NAMES}
