"""Hold a compiled model's outputs against onnxruntime's."""

from pathlib import Path

import numpy as np

from quantbench.errors import Unsupported
from quantbench_workers.arrays import Tensors
from quantbench_workers.devices.cpu import usable_cores
from quantbench_workers.metrics.sqnr import OutputNoise
from quantbench_workers.runtimes.onnxruntime.session import Session

_LEAST_DB = 35.0  # which 16-bit floats reach too
_LEAST_DB_IF_QUANTIZED = 12.0  # a rounding flips with the order of a sum, and flips further ones
_LEAST_EQUAL = {False: 0.99, True: 0.0}  # of integers, by whether the model is quantized


def verify(model: Path, feeds: Tensors, outputs: Tensors, is_quantized: bool) -> None:
    least_db = _LEAST_DB_IF_QUANTIZED if is_quantized else _LEAST_DB
    # Node by node, since its fused int8 kernels may overflow where TVM's do not.
    reference = Session(model, usable_cores(), {}, optimization="none")
    for name, wanted in reference.run(feeds).items():
        got, noise = outputs[name], OutputNoise(by_channel=False)
        if got.shape != wanted.shape:
            raise _mismatch(name, f"its shape is {list(got.shape)}, not {list(wanted.shape)}")
        if wanted.dtype.kind == "f":
            noise.add(wanted, got)
            if not np.isfinite(got[np.isfinite(wanted)]).all():
                raise _mismatch(name, "it is not finite")
            if noise.sqnr_db < least_db:
                raise _mismatch(name, f"the SQNR is {noise.sqnr_db:.0f} dB")
        elif wanted.size and (equal := np.mean(got == wanted)) < _LEAST_EQUAL[is_quantized]:
            raise _mismatch(name, f"only {equal:.0%} of its values are equal")


def _mismatch(name: str, how: str) -> Unsupported:
    return Unsupported(
        f"TVM's output '{name}' differs from onnxruntime's: {how}.",
        "A wrong output is not timed. Use another runtime for this model.",
    )
