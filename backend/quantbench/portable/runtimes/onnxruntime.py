"""onnxruntime, with the measured session options and execution providers."""

import os
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import onnxruntime as ort

from quantbench.portable.types import Settings, Tensors


def load(path: Path, settings: Settings) -> Callable[[Tensors], Tensors]:
    os.environ.update(settings["environment"])
    options, providers = ort.SessionOptions(), settings["providers"]
    options.intra_op_num_threads = settings["threads"]
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, settings["optimization"])
    options.log_severity_level = 4  # errors arrive as exceptions
    for key, value in settings["session"].items():
        options.add_session_config_entry(key, value)
    for library in settings["custom_op_libraries"]:
        options.register_custom_ops_library(library)
    # pip puts NVIDIA's libraries where the system's loader does not look.
    if "CUDAExecutionProvider" in providers:
        ort.preload_dlls()
    if "TensorrtExecutionProvider" in providers:
        import_module("tensorrt_libs")
    session = ort.InferenceSession(path, options, list(providers.items()), enable_fallback=0)
    if session.get_providers()[0] != (wanted := next(iter(providers))):
        raise OSError(f"onnxruntime could not start {wanted}. Check the GPU and its driver.")
    names = [each.name for each in session.get_outputs() if each.type.startswith("tensor")]
    return lambda feeds: dict(zip(names, session.run(names, feeds), strict=True))
