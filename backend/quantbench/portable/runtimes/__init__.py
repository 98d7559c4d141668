"""Each `load` gives a function from a call's inputs to its outputs."""

import os

# These libraries report usage unless they are told not to before they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
