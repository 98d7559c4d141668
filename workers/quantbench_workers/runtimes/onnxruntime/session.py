"""An onnxruntime session that runs where it was asked to, and fails in our own words."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from quantbench.errors import Unsupported
from quantbench_workers.arrays import Array, Tensors
from quantbench_workers.runtimes.base import Engine, run_failure

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"
MIGRAPHX = "MIGraphXExecutionProvider"
OPTIMIZED = "optimized.onnx"
# That rewrite would turn float biases into int32, which neither CUDA nor TensorRT dequantizes.
FLOAT_BIASES = {"optimization.disable_specified_optimizers": "WeightBiasQuantization"}

Providers = Mapping[str, Mapping[str, str]]  # in order of preference, each with its options

_LEVELS = {
    "all": "ORT_ENABLE_ALL",
    "extended": "ORT_ENABLE_EXTENDED",
    "basic": "ORT_ENABLE_BASIC",
    "none": "ORT_DISABLE_ALL",
}


class Session(Engine):
    def __init__(
        self,
        model: Path | bytes,
        threads: int,
        config: Mapping[str, str],
        providers: Providers | None = None,
        profile_into: Path | None = None,
        optimization: str = "all",
    ) -> None:
        import onnxruntime

        providers = providers or {CPU: {}}
        self.provider = next(iter(providers))
        onnxruntime.set_default_logger_severity(4)  # errors arrive as exceptions
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        levels = onnxruntime.GraphOptimizationLevel
        options.graph_optimization_level = getattr(levels, _LEVELS[optimization])
        if profile_into:
            options.enable_profiling = True
            options.profile_file_prefix = str(profile_into / "profile")
        if profile_into and self.provider in (CPU, CUDA):  # a compiled graph cannot be saved
            options.optimized_model_filepath = str(profile_into / OPTIMIZED)
            weights_file = "session.optimized_model_external_initializers_file_name"
            options.add_session_config_entry(weights_file, "weights")
        for key, value in config.items():
            options.add_session_config_entry(key, value)
        if CUDA in providers:
            _find_nvidias_libraries()
        try:
            # Not through Settings, whose import would delay every timed load.
            for library in filter(None, os.getenv("QUANTBENCH_OP_LIBRARIES", "").split(os.pathsep)):
                options.register_custom_ops_library(library)
            listed = [(name, dict(own)) for name, own in providers.items()]
            self._session = onnxruntime.InferenceSession(
                model, options, providers=listed, enable_fallback=0
            )
        except Exception as error:  # onnxruntime's errors share no narrower base class
            raise _load_failure(error) from error
        # A provider that cannot start gives a working CPU session, and only logs it.
        if self._session.get_providers()[0] != self.provider:
            raise Unsupported(
                f"onnxruntime could not start {self.provider}, and would have used the CPU.",
                "Install that provider's driver and libraries, or ask for the CPU.",
            )
        outputs = self._session.get_outputs()
        self._names = [each.name for each in outputs if each.type.startswith("tensor")]
        self._sequences = [each.name for each in outputs if each.type.startswith("seq")]

    @property
    def native(self) -> Any:
        return self._session

    def run(self, feeds: Tensors) -> Tensors:
        try:
            return dict(zip(self._names, self._session.run(self._names, feeds), strict=False))
        except Exception as error:
            raise run_failure("onnxruntime", feeds, gist(error)) from error

    def run_all(self, feeds: Tensors) -> Tensors:
        if not self._sequences:
            return self.run(feeds)
        try:
            values = self._session.run(self._names + self._sequences, feeds)
        except Exception as error:
            raise run_failure("onnxruntime", feeds, gist(error)) from error
        named = zip(self._names + self._sequences, values, strict=True)
        return {name: _as_array(x) if isinstance(x, list) else x for name, x in named}

    def inferred_shapes(self) -> dict[str, tuple[int, ...]]:
        return {
            each.name: tuple(size if isinstance(size, int) else -1 for size in each.shape)
            for each in self._session.get_outputs()
            if each.name in self._names
        }

    def end_profile(self) -> Path:
        return Path(self._session.end_profiling())


def _as_array(items: list[Any]) -> Array:
    """A map, such as scikit-learn's probabilities, becomes a row. Tensors are joined end to end."""
    if items and isinstance(items[0], dict):
        return np.array([list(each.values()) for each in items], np.float32)
    return np.concatenate([np.ravel(each) for each in items] or [np.zeros(0)])[None]


@contextmanager
def in_our_words(feeds: Tensors) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's errors share no narrower base class
        raise run_failure("onnxruntime", feeds, gist(error)) from error


def short_name(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider").lower()


@cache
def _find_nvidias_libraries() -> None:
    """pip puts them where the system's loader does not look."""
    import onnxruntime

    with redirect_stdout(None):
        onnxruntime.preload_dlls()
    with suppress(ImportError, OSError):
        import tensorrt_libs  # noqa: F401 - importing it loads them


def _load_failure(error: Exception) -> Unsupported:
    if "assigned to the default CPU EP" in str(error):
        return Unsupported(
            "Some of its nodes would run on the CPU.", "Set strict: false to see which they are."
        )
    if "graph capture feature" in str(error):
        return Unsupported(
            "It cannot be one CUDA graph: it has branches or loops, or nodes on the CPU.",
            "Set cuda_graph: false.",
        )
    if unknown := re.search(r"(\S*:\S+?)\(-?\d+\) is not a registered", str(error)):
        return Unsupported(
            f"It uses the custom operator {unknown[1]}, which onnxruntime lacks.",
            "On the worker, set QUANTBENCH_OP_LIBRARIES to the path of the library that has it.",
        )
    too_new = re.search("official support|Unsupported model IR version", str(error))
    return Unsupported(
        f"onnxruntime cannot load it: {gist(error)}",
        "Export it with an older opset and IR version." if too_new else "",
    )


def gist(error: Exception) -> str:
    """Drop the status codes, file paths and C++ signatures around onnxruntime's message."""
    text = " ".join(str(error).split())
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from \S+ failed:", "", text)
    text = re.sub(r"/\S+\.(?:cc|h):\d+ [^(]*\([^)]*\)(?: const)?(?: \[with [^]]*\])? ?", "", text)
    return f"{text:.600}".rstrip(". ") + "."
