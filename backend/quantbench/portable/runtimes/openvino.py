"""OpenVINO on the CPU, with the measured properties. They keep it from computing in 16 bits."""

from collections.abc import Callable
from pathlib import Path

import openvino

from quantbench.portable.types import Settings, Tensors


def load(path: Path, settings: Settings) -> Callable[[Tensors], Tensors]:
    model = openvino.Core().compile_model(str(path), "CPU", settings["properties"])
    used = {name for port in model.inputs for name in port.names}

    def call(feeds: Tensors) -> Tensors:
        outputs = model({name: array for name, array in feeds.items() if name in used})
        return {name: outputs[port] for port in model.outputs for name in port.names}

    return call
