"""A language model's graph, run operator by operator, with its cache on the device."""

from dataclasses import replace
from pathlib import Path

import torch
from pydantic import JsonValue

from quantbench_workers.arrays import Array
from quantbench_workers.runtimes.base import Setup, Shapes
from quantbench_workers.runtimes.decoding import GraphDecoder, KvCache
from quantbench_workers.runtimes.torch.devices import Device
from quantbench_workers.runtimes.torch.failures import in_our_words
from quantbench_workers.runtimes.torch.networks import open_network
from quantbench_workers.runtimes.torch.onnx_module.calls import to_numpy, to_torch


class TorchDecoder(GraphDecoder):
    def __init__(self, model: Path, device: Device, setup: Setup) -> None:
        super().__init__(setup, may_share=True)
        names = dict.fromkeys((each.name for each in self._summary.inputs), ())
        self.network = open_network(model, device, replace(setup, shapes=Shapes({}, {**names})))
        self._device = device

    def empty(self, batch: int, capacity: int) -> KvCache:
        zeros = self.zeros(batch, capacity, shared=self.shares_buffers)
        with in_our_words({}):
            return KvCache(0, {x: to_torch(zeros[x]).to(self._device.type) for x in zeros})

    def step(self, ids: Array, cache: KvCache) -> tuple[Array, KvCache]:
        inputs = self.inputs(ids, cache)
        with in_our_words(inputs), torch.no_grad():
            fed = cache.held | {x: to_torch(inputs[x]).to(self._device.type) for x in inputs}
            outputs = self.network(*(fed[name] for name in self.network.input_names))
            given = dict(zip(self.network.output_names, outputs, strict=True))
            logits = to_numpy(given["logits"].float())  # which waits for the device
        held = {past: given[present] for past, present in self.presents.items()}
        return logits, KvCache(cache.length + ids.shape[1], held)

    def observed(self) -> dict[str, JsonValue]:
        return self.network.observed() | super().observed()
