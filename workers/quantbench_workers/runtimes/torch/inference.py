"""A forward pass."""

import statistics
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path

import torch
from pydantic import JsonValue
from torch import Tensor

from quantbench.errors import Unsupported
from quantbench.schema.result import Transfers
from quantbench_workers.arrays import Tensors
from quantbench_workers.runtimes.base import Engine, Setup, Staged
from quantbench_workers.runtimes.torch.devices import Device, Forward
from quantbench_workers.runtimes.torch.networks import HALVES, open_network
from quantbench_workers.runtimes.torch.onnx_module.calls import to_numpy, to_torch

_COPIES_TIMED = 5


class InferenceEngine(Engine):
    """Samples of varying size run eagerly, since each size would be compiled or captured anew."""

    def __init__(self, model: Path, device: Device, setup: Setup, closing: ExitStack) -> None:
        if device.wants_graphs and setup.concurrency > 1:
            raise Unsupported("A captured graph takes one caller at a time.", "Switch graphs off.")
        self._device, self._setup = device, setup
        self._network = open_network(model, device, setup)
        self._forward: Forward | None = None
        self._inputs: list[Tensor] = []  # those that a graph was captured with

    def run(self, feeds: Tensors) -> Tensors:
        inputs = self._on_device(feeds)
        with torch.no_grad():
            outputs = self._forward_for(inputs)(*inputs)
        self._device.synchronize()
        widened = (each.float() if each.dtype in HALVES.values() else each for each in outputs)
        return dict(zip(self._network.output_names, map(to_numpy, widened), strict=True))

    def stage(self, batches: Sequence[Tensors]) -> Staged:
        is_host = self._device.type == "cpu"
        staged = [self._on_device(feeds) for feeds in (batches if is_host else batches[:1])]
        with torch.no_grad():
            forward = self._forward_for(staged[0])
            outputs = forward(*staged[0])
        endless = cycle([self._inputs] if self._device.wants_graphs else staged)
        seconds_for = self._device.clock_for_a_caller()

        def seconds() -> float:
            inputs = next(endless)
            with torch.no_grad():  # here, since it holds for one thread only
                return seconds_for(lambda: forward(*inputs))

        if is_host:
            return Staged(seconds)
        transfers = Transfers(
            to_device=self._median_ms(lambda: self._on_device(batches[0])),
            to_host=self._median_ms(lambda: [each.cpu() for each in outputs]),
        )
        return Staged(seconds, transfers)

    def observed(self) -> dict[str, JsonValue]:
        return {"model": self._setup.kind, **self._network.observed()}

    def _on_device(self, feeds: Tensors) -> list[Tensor]:
        return [to_torch(feeds[name]).to(self._device.type) for name in self._network.input_names]

    def _forward_for(self, inputs: Sequence[Tensor]) -> Forward:
        if not self._setup.shapes.are_fixed:
            return self._network
        if self._forward is None:
            self._inputs = [each.clone() for each in inputs]
            self._network(*inputs)  # which names the outputs
            module = self._device.compiled(self._network.for_one_shape(self._inputs))
            self._forward = self._device.graphed(module, self._inputs)
        return self._forward

    def _median_ms(self, copy: Callable[[], object]) -> float:
        return 1e3 * statistics.median(self._device.seconds_for(copy) for _ in range(_COPIES_TIMED))
