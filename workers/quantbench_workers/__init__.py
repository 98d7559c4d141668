"""The work, as plain functions. Private: the public interface is the `quantbench` package."""

import os

# onnxruntime reports usage unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
