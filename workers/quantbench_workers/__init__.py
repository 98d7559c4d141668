"""The work, as plain functions. Private: the public interface is the `quantbench` package."""

import os

# These libraries report usage unless they are told not to before they are imported.
os.environ.update(
    ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1", HF_HUB_DISABLE_TELEMETRY="1"
)
# Idle OpenBLAS threads otherwise spin for 2**28 cycles, at the start and after every call.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
