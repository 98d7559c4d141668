"""An onnxruntime session that runs where it was asked to, and fails in our own words."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from quantbench.errors import Unsupported
from quantbench.settings import load_settings
from quantbench_workers.arrays import Tensors

CPU = "CPUExecutionProvider"


class Session:
    def __init__(
        self,
        model: Path | bytes,
        threads: int,
        config: Mapping[str, str],
        provider: str = CPU,
    ) -> None:
        import onnxruntime

        onnxruntime.set_default_logger_severity(4)  # errors arrive as exceptions
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        for key, value in config.items():
            options.add_session_config_entry(key, value)
        try:
            for library in load_settings().op_library_paths:
                options.register_custom_ops_library(str(library))
            self._session = onnxruntime.InferenceSession(
                model, options, providers=[provider], enable_fallback=0
            )
        except Exception as error:  # onnxruntime's errors share no narrower base class
            raise _load_failure(error) from error
        # A provider that cannot start gives a working CPU session, and only logs it.
        if self._session.get_providers()[0] != provider:
            raise Unsupported(
                f"onnxruntime could not start {provider}, and would have used the CPU instead.",
                "Install that provider's driver and libraries, or ask for the CPU.",
            )
        # Sequences and maps, as classifiers from scikit-learn give, cannot be compared.
        outputs = self._session.get_outputs()
        self._names = [each.name for each in outputs if each.type.startswith("tensor")]

    def run(self, feeds: Tensors) -> Tensors:
        try:
            return dict(zip(self._names, self._session.run(self._names, feeds), strict=False))
        except Exception as error:
            shapes = ", ".join(f"{name} {list(np.shape(array))}" for name, array in feeds.items())
            raise Unsupported(f"onnxruntime cannot run it on {shapes}: {_gist(error)}") from error


def _load_failure(error: Exception) -> Unsupported:
    if unknown := re.search(r"(\S*:\S+?)\(-?\d+\) is not a registered", str(error)):
        return Unsupported(
            f"It uses the custom operator {unknown[1]}, which onnxruntime lacks.",
            "On the worker, set QUANTBENCH_OP_LIBRARIES to the path of the library that has it.",
        )
    too_new = re.search("official support|Unsupported model IR version", str(error))
    return Unsupported(
        f"onnxruntime cannot load it: {_gist(error)}",
        "Export it with an older opset and IR version." if too_new else "",
    )


def _gist(error: Exception) -> str:
    """Drop the status codes, file paths and C++ signatures around onnxruntime's message."""
    text = " ".join(str(error).split())
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from \S+ failed:", "", text)
    text = re.sub(r"/\S+\.(?:cc|h):\d+ [^(]*\([^)]*\)(?: const)?(?: \[with [^]]*\])? ?", "", text)
    return f"{text:.600}".rstrip(". ") + "."
