"""Time each operator that torch dispatches, with the precision that it really ran in."""

import re
import statistics
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from quantbench.schema.kernels import Executed, Role
from quantbench.schema.result import SparseUse
from quantbench_workers.arrays import Tensors
from quantbench_workers.runtimes.base import Setup, call_for_a_profile
from quantbench_workers.runtimes.torch.decoder import TorchDecoder
from quantbench_workers.runtimes.torch.devices import Device
from quantbench_workers.runtimes.torch.engines import device_for
from quantbench_workers.runtimes.torch.failures import in_our_words
from quantbench_workers.runtimes.torch.networks import open_network
from quantbench_workers.runtimes.torch.onnx_module.calls import to_torch

_PRODUCT = re.compile(r"convolution|mm$|int4pack_mm|linear|matmul|attention")
_CONVERSION = re.compile("_to_copy|quantize")
_TYPES = {
    torch.float32: "fp32",
    torch.float16: "fp16",
    torch.bfloat16: "bf16",
    torch.float8_e4m3fn: "fp8",
}


def profile_network(device_type: str, model: Path, setup: Setup, feeds: Tensors) -> list[Executed]:
    with in_our_words(feeds):
        return _profile(device_for(device_type, setup), model, setup, feeds)


def _profile(device: Device, model: Path, setup: Setup, feeds: Tensors) -> list[Executed]:
    stopwatch = _Stopwatch(device)
    if setup.workload.language:
        decoder = TorchDecoder(model, device, setup)
        work = decoder.stage([feeds]).seconds
        decoder.network.tell_layers(stopwatch.enter_layer)
    else:
        network = open_network(model, device, setup)
        network.tell_layers(stopwatch.enter_layer)
        inputs = [to_torch(feeds[name]).to(device.type) for name in network.input_names]
        work = partial(network.for_one_shape(inputs), *inputs)  # as it is timed
    calls: list[list[Executed]] = []

    def call() -> None:
        with torch.no_grad(), stopwatch:
            work()
        calls.append(stopwatch.take())

    call_for_a_profile(call)
    warm = [each for each in calls[1:] if len(each) == len(calls[-1])]
    return [
        same[0]._replace(ms=statistics.median(each.ms for each in same))
        for same in zip(*warm, strict=True)
    ]


class _Stopwatch(TorchDispatchMode):
    def __init__(self, device: Device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._device, self._layer = device, ""
        self._has_sparse_kernels = device.has_sparse_kernels()
        self._executed: list[Executed] = []
        self._in_8_bits: str | None = None  # the last such layer, whose sums are then scaled

    def enter_layer(self, name: str) -> None:
        self._layer = name

    def take(self) -> list[Executed]:
        executed, self._executed = self._executed, []
        return executed

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, tensors = func.overloadpacket.__name__, [x for x in args if torch.is_tensor(x)]
        if func.is_view or name in ("_unsafe_view", "new_empty"):
            return func(*args, **(kwargs or {}))
        results = []
        seconds = self._device.seconds_in_kernels(
            lambda: results.append(func(*args, **(kwargs or {})))
        )
        dtype = tensors[0].dtype if tensors else torch.float32
        converts = (
            _CONVERSION.search(name) or self._layer == self._in_8_bits or dtype == torch.uint8
        )
        role: Role = "conversion" if converts else "other"
        use: SparseUse | None = None
        if _PRODUCT.search(name):
            role, is_sparse = "product", name == "_cslt_sparse_mm"
            self._in_8_bits = self._layer if dtype.itemsize == 1 else None
            use = "chosen" if is_sparse else "ineligible" if self._has_sparse_kernels else None
            dtype = torch.int8 if dtype == torch.uint8 else dtype  # oneDNN's left operand
        precision = _TYPES.get(dtype, str(dtype).removeprefix("torch."))
        own = Executed(name, (self._layer,), role, precision, self._device.type, seconds * 1e3, use)
        self._executed.append(own._replace(packed="int4pack_mm" in name or None))
        return results[0]
