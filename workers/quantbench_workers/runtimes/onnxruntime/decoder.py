"""A language model in onnxruntime, with its cache bound on the device."""

from pathlib import Path
from typing import Any

from pydantic import JsonValue

from quantbench_workers.arrays import Array
from quantbench_workers.runtimes.base import Setup
from quantbench_workers.runtimes.decoding import GraphDecoder, KvCache
from quantbench_workers.runtimes.onnxruntime.memory import Memory
from quantbench_workers.runtimes.onnxruntime.session import Session, in_our_words


class BoundDecoder(GraphDecoder):
    """What its cache holds is a binding. With shared buffers, one serves every step."""

    def __init__(self, session: Session, setup: Setup, memory: Memory) -> None:
        super().__init__(setup, may_share=True)
        self._session, self._memory = session, memory

    def empty(self, batch: int, capacity: int) -> KvCache:
        zeros = self.zeros(batch, capacity, shared=self.shares_buffers)
        with in_our_words({}):
            return KvCache(0, self._bound({x: self._memory.holding(zeros[x]) for x in zeros}))

    def step(self, ids: Array, cache: KvCache) -> tuple[Array, KvCache]:
        binding, inputs = cache.held, self.inputs(ids, cache)
        with in_our_words(inputs):
            for name, array in inputs.items():
                binding.bind_cpu_input(name, array)
            binding.bind_output("logits", "cpu")  # anew, or it would keep the last one's shape
            for name in () if self.shares_buffers else self.presents.values():
                binding.bind_output(name, self._memory.device_type)
            self._session.native.run_with_iobinding(binding)
            binding.synchronize_outputs()
            logits, *presents = binding.get_outputs()
            if not self.shares_buffers:
                binding = self._bound(dict(zip(self.presents, presents, strict=True)))
            return logits.numpy().copy(), KvCache(cache.length + ids.shape[1], binding)

    def observed(self) -> dict[str, JsonValue]:
        return self._session.observed() | super().observed()

    def end_profile(self) -> Path:
        return self._session.end_profile()

    def _bound(self, past: dict[str, Any]) -> Any:
        binding = self._session.native.io_binding()
        binding.bind_output("logits", "cpu")  # so that it stays the first
        for name, value in past.items():
            binding.bind_ortvalue_input(name, value)
            if self.shares_buffers:
                binding.bind_ortvalue_output(self.presents[name], value)
        binding.buffers = past  # it holds only their addresses
        return binding
