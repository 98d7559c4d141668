"""One file for each runtime, and one line for it here."""

from quantbench.spec import RUNTIME_NAMES
from quantbench_workers.forms import CPU_WITHOUT_VNNI, TENSORRT, Form
from quantbench_workers.runtimes.base import Available, Runtime, Unavailable
from quantbench_workers.runtimes.onnxruntime_cpu import OnnxRuntimeCpu
from quantbench_workers.runtimes.openvino_cpu import OpenVinoCpu

__all__ = ["RUNTIMES", "Available", "Unavailable", "form_for", "probe", "probe_all"]

RUNTIMES: dict[str, Runtime] = {
    "onnxruntime-cpu": OnnxRuntimeCpu(),
    "openvino-cpu": OpenVinoCpu(),
}
_FORMS_FROM_AFAR = {
    "tensorrt": TENSORRT,
    "onnxruntime-tensorrt": TENSORRT,
    "onnxruntime-cuda": TENSORRT,
    "onnxruntime-migraphx": TENSORRT,
}


def probe(name: str) -> Available | Unavailable:
    if name not in RUNTIMES:
        return Unavailable(reason=f"This version of quantbench cannot measure on {name}.")
    return RUNTIMES[name].probe()


def form_for(name: str) -> Form:
    """The Form of a file that is meant for this runtime, which need not be installed."""
    if isinstance(found := probe(name), Available):
        return found.form
    return _FORMS_FROM_AFAR.get(name, CPU_WITHOUT_VNNI)  # which is right on any processor


def probe_all() -> dict[str, Available | Unavailable]:
    return {name: probe(name) for name in RUNTIME_NAMES}
