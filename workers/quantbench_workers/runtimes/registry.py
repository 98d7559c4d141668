"""One file or package for each runtime, and one line for it here."""

from quantbench_workers.runtimes.accelerated import Accelerated
from quantbench_workers.runtimes.base import Available, Runtime, Unavailable
from quantbench_workers.runtimes.forms import Form
from quantbench_workers.runtimes.llama_cpp.runtime import LlamaCpp
from quantbench_workers.runtimes.onnxruntime.cpu import OnnxRuntimeCpu
from quantbench_workers.runtimes.onnxruntime.gpu import (
    OnnxRuntimeCuda,
    OnnxRuntimeMigraphx,
    OnnxRuntimeTensorRt,
)
from quantbench_workers.runtimes.openvino.runtime import OpenVinoCpu
from quantbench_workers.runtimes.tensorrt.runtime import TensorRt
from quantbench_workers.runtimes.torch.runtime import TorchCpu, TorchCuda, TorchHpu
from quantbench_workers.runtimes.tvm.runtime import TvmCpu, TvmCuda

__all__ = ["RUNTIMES", "Available", "Unavailable", "form_for", "probe"]

RUNTIMES: dict[str, Runtime] = {
    "onnxruntime-cpu": OnnxRuntimeCpu(),
    "onnxruntime-cuda": OnnxRuntimeCuda(),
    "onnxruntime-tensorrt": OnnxRuntimeTensorRt(),
    "onnxruntime-migraphx": OnnxRuntimeMigraphx(),
    "tensorrt": TensorRt(),
    "openvino-cpu": OpenVinoCpu(),
    "torch-cpu": TorchCpu(),
    "torch-cuda": TorchCuda(),
    "torch-hpu": TorchHpu(),
    "tvm-cpu": TvmCpu(),
    "tvm-cuda": TvmCuda(),
    "llama-cpp": LlamaCpp(),
}


def probe(name: str) -> Available | Unavailable:
    return RUNTIMES[name].probe()


def form_for(name: str) -> Form:
    """The Form of a file that is meant for this runtime, which need not be installed."""
    runtime = RUNTIMES[name]
    found = None if isinstance(runtime, Accelerated) else runtime.probe()
    return found.form if isinstance(found, Available) else runtime.form
