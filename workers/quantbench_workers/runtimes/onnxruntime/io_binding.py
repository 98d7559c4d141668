"""An onnxruntime session whose tensors stay on its device, so that copies are timed apart."""

import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import onnxruntime
from pydantic import JsonValue

from quantbench.errors import Unsupported
from quantbench.schema.result import Transfers
from quantbench_workers.arrays import Tensors
from quantbench_workers.runtimes.base import Setup, Staged
from quantbench_workers.runtimes.onnxruntime.cpu import OPTIONS
from quantbench_workers.runtimes.onnxruntime.memory import Memory
from quantbench_workers.runtimes.onnxruntime.session import (
    FLOAT_BIASES,
    MIGRAPHX,
    Providers,
    Session,
    in_our_words,
    short_name,
)

_COPIES_TIMED = 5


class _Binding(NamedTuple):
    io: Any
    inputs: dict[str, Any]


class BoundSession(Session):
    """With `captures`, one binding serves every call, since a CUDA graph holds its addresses."""

    def __init__(
        self,
        model: Path,
        setup: Setup,
        providers: Providers,
        memory: Memory,
        *,
        captures: bool = False,
        profile_into: Path | None = None,
    ) -> None:
        if captures and setup.concurrency > 1:
            raise Unsupported("A CUDA graph takes one caller at a time.", "Set cuda_graph: false.")
        config = OPTIONS | FLOAT_BIASES | {"session.record_ep_graph_assignment_info": "1"}
        if setup.options.get("strict"):
            config["session.disable_cpu_ep_fallback"] = "1"
        super().__init__(model, setup.threads, config, providers, profile_into)
        self._memory, self._captures = memory, captures
        self._captured: _Binding | None = None
        own = providers[self.provider]
        self._formats = [
            x for x in ("int8", "fp16", "bf16") if own.get(f"trt_{x}_enable") == "True"
        ]
        # A run on NVIDIA's providers waits for its own stream. To wait for the whole device as
        # well would add the other callers' work to its latency.
        self._waits_for_the_device = setup.concurrency == 1 or self.provider == MIGRAPHX
        self._placement = {
            node.name or f"{node.op_type} {number}": part.ep_name
            for part in self._session.get_provider_graph_assignment_info()
            for number, node in enumerate(part.get_nodes())
        }
        if self.provider not in self._placement.values():
            raise Unsupported(
                f"{self.provider} took none of its nodes, so all would have run elsewhere.",
                "Build the variant with a preset, which is laid out for this target.",
            )

    def run(self, feeds: Tensors) -> Tensors:
        with in_our_words(feeds):
            binding = self._bound_to(feeds)
            return dict(zip(self._names, binding.io.copy_outputs_to_cpu(), strict=True))

    def stage(self, batches: Sequence[Tensors]) -> Staged:
        feeds = batches[0]
        with in_our_words(feeds):
            binding = self._bound_to(feeds)
            transfers = Transfers(
                to_device=_median_ms(lambda: _refill(binding, feeds)),
                to_host=_median_ms(binding.io.copy_outputs_to_cpu),
            )

        def seconds() -> float:
            with in_our_words(feeds):
                started = time.perf_counter()
                self._call(binding.io)
                return time.perf_counter() - started

        return Staged(seconds, transfers)

    def observed(self) -> dict[str, JsonValue]:
        others = {x: short_name(at) for x, at in self._placement.items() if at != self.provider}
        seen: dict[str, JsonValue] = {"cuda_graph": self._captures, "nodes_elsewhere": {**others}}
        return seen | ({"formats_allowed": [*self._formats]} if self._formats else {})

    def _bound_to(self, feeds: Tensors) -> _Binding:
        """A binding that holds the outputs for these feeds."""
        if binding := self._captured:
            _refill(binding, feeds)
            self._call(binding.io)
        else:
            binding = self._new_binding(feeds)
            self._captured = binding if self._captures else None
        return binding

    def _new_binding(self, feeds: Tensors) -> _Binding:
        io = self._session.io_binding()
        inputs = {name: self._memory.holding(array) for name, array in feeds.items()}
        for name, value in inputs.items():
            io.bind_ortvalue_input(name, value)
        # Only a call tells the outputs' shapes. `bind_output` cannot name AMD's memory.
        first_to = self._memory.device_type if self._memory.vendor_id < 0 else "cpu"
        for name in self._names:
            io.bind_output(name, first_to)
        io.synchronize_inputs()
        uncaptured = onnxruntime.RunOptions()
        uncaptured.add_run_config_entry("gpu_graph_id", "-1")
        self._call(io, uncaptured)
        for name, value in zip(self._names, io.get_outputs(), strict=True):
            is_there = first_to == self._memory.device_type
            io.bind_ortvalue_output(
                name, value if is_there else self._memory.holding(value.numpy())
            )
        return _Binding(io, inputs)

    def _call(self, io: Any, options: Any = None) -> None:
        self._session.run_with_iobinding(io, options)
        if self._waits_for_the_device:
            io.synchronize_outputs()


def _refill(binding: _Binding, feeds: Tensors) -> None:
    for name, value in binding.inputs.items():
        value.update_inplace(feeds[name])
    binding.io.synchronize_inputs()


def _median_ms(copy: Callable[[], object]) -> float:
    times = []
    for _ in range(_COPIES_TIMED):
        started = time.perf_counter()
        copy()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1e3
