"""A library that TVM compiled with tuned kernels, for one shape and one kind of device."""

import os
from collections.abc import Callable
from pathlib import Path

import tvm
from tvm import relax

from quantbench.portable.types import Settings, Tensors


def load(path: Path, settings: Settings) -> Callable[[Tensors], Tensors]:
    os.environ.update(TVM_NUM_THREADS=str(settings["threads"]), TVM_BIND_THREADS="0")
    device, names = tvm.device(settings["device"]), settings["outputs"]
    machine = relax.VirtualMachine(tvm.runtime.load_module(str(path)), device)

    def call(feeds: Tensors) -> Tensors:
        if (shapes := {x: list(each.shape) for x, each in feeds.items()}) != settings["shapes"]:
            raise ValueError(f"The library takes only {settings['shapes']}, and not {shapes}.")
        given = (tvm.runtime.tensor(feeds[name], device) for name in settings["shapes"])
        outputs = machine["main"](*given)
        values = outputs if len(names) > 1 else [outputs]
        return {name: each.numpy() for name, each in zip(names, values, strict=True)}

    return call
