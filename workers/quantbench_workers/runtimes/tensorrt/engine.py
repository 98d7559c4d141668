"""Run, time and profile a built engine."""

import json
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import tensorrt as trt
from pydantic import JsonValue

from quantbench.errors import Unsupported
from quantbench.schema.kernels import Executed
from quantbench.schema.result import Transfers
from quantbench.vendors.tensorrt_reports import kernels_of, layers_in
from quantbench_workers.arrays import Array, Tensors
from quantbench_workers.runtimes.base import Engine, Setup, Staged, call_for_a_profile
from quantbench_workers.runtimes.tensorrt.build import plan_for, the_log
from quantbench_workers.runtimes.tensorrt.cuda import Stream

_COPIES_TIMED = 5


class TrtEngine(Engine):
    def __init__(self, model: Path, setup: Setup, closing: ExitStack) -> None:
        trt.init_libnvinfer_plugins(the_log(), "")
        plan = plan_for(model, setup)
        self._sparsity, self._closing = plan.sparsity, closing
        self._runtime = trt.Runtime(the_log())  # which must outlive the engine
        self._engine = self._runtime.deserialize_cuda_engine(plan.serialized)
        if self._engine is None:
            raise the_log().failure("load its engine")
        self._wants_graph, self._has_graph = setup.options["cuda_graph"], False
        self._first = _Caller(self._engine, closing)
        self._unstaged = [self._first]

    def run(self, feeds: Tensors) -> Tensors:
        return self._first.run(feeds)

    def stage(self, batches: Sequence[Tensors]) -> Staged:
        caller = self._unstaged.pop() if self._unstaged else _Caller(self._engine, self._closing)
        caller.run(batches[0])  # a first call settles what TensorRT puts off, as capturing needs
        graph = caller.stream.captured(caller.try_to_enqueue) if self._wants_graph else None
        self._has_graph = graph is not None
        the_log().errors.clear()
        transfers = Transfers(
            to_device=caller.median_ms(caller.upload), to_host=caller.median_ms(caller.download)
        )
        return Staged(
            lambda: caller.stream.milliseconds_for(graph or caller.enqueue) / 1e3, transfers
        )

    def observed(self) -> dict[str, JsonValue]:
        return {"cuda_graph": self._has_graph} | (self._sparsity.observed if self._sparsity else {})

    def profile(self, feeds: Tensors) -> list[Executed]:
        self._first.run(feeds)
        self._first.context.profiler = profiler = _Profiler()
        calls = call_for_a_profile(lambda: self._first.run(feeds))
        inspector = self._engine.create_engine_inspector()
        report = json.loads(inspector.get_engine_information(trt.LayerInformationFormat.JSON))
        times = {name: ms / calls for name, ms in profiler.total_ms.items()}
        return kernels_of(times, layers_in(report), self._sparsity)


class _Profiler(trt.IProfiler):  # type: ignore[misc]
    def __init__(self) -> None:
        trt.IProfiler.__init__(self)
        self.total_ms: dict[str, float] = defaultdict(float)

    def report_layer_time(self, layer_name: str, ms: float) -> None:
        self.total_ms[layer_name] += ms


class _Buffer(NamedTuple):
    on_device: int  # an address
    on_host: Array  # as many pinned bytes


class _Caller:
    """What one caller needs for itself: a context, a stream and buffers."""

    def __init__(self, engine: Any, closing: ExitStack) -> None:
        self.context, self.stream = engine.create_execution_context(), Stream(closing)
        if self.context is None:
            raise the_log().failure("make a context for it")
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        self._types = {name: _numpy_type(engine.get_tensor_dtype(name)) for name in names}
        self._input_names = [
            x for x in names if engine.get_tensor_mode(x) == trt.TensorIOMode.INPUT
        ]
        self._buffers: dict[str, _Buffer] = {}
        self._inputs: Tensors = {}
        self._outputs: Tensors = {}

    def run(self, feeds: Tensors) -> Tensors:
        self._bind(feeds)
        self.upload()
        self.enqueue()
        self.download()
        self.stream.synchronize()
        return {name: array.copy() for name, array in self._outputs.items()}

    def upload(self) -> None:
        for name, array in self._inputs.items():
            self.stream.upload(self._buffers[name].on_device, array)

    def try_to_enqueue(self) -> bool:
        return bool(self.context.execute_async_v3(self.stream.handle))

    def enqueue(self) -> None:
        if not self.try_to_enqueue():
            raise the_log().failure("run it")

    def download(self) -> None:
        for name, array in self._outputs.items():
            self.stream.download(array, self._buffers[name].on_device)

    def median_ms(self, copy: Callable[[], None]) -> float:
        return statistics.median(self.stream.milliseconds_for(copy) for _ in range(_COPIES_TIMED))

    def _bind(self, feeds: Tensors) -> None:
        """Every input's shape comes first: only then are the outputs' known."""
        for name in self._input_names:
            if not self.context.set_input_shape(name, feeds[name].shape):
                raise the_log().failure(f"take {name} {list(feeds[name].shape)}")
            self._inputs[name] = self._bound(name, feeds[name].shape)
            self._inputs[name][...] = feeds[name]
        for name in (each for each in self._types if each not in self._inputs):
            if min(shape := tuple(self.context.get_tensor_shape(name)), default=0) < 0:
                raise Unsupported(
                    f"The shape of its output '{name}' depends on the data.",
                    "Measure it on onnxruntime-tensorrt.",
                )
            self._outputs[name] = self._bound(name, shape)

    def _bound(self, name: str, shape: tuple[int, ...]) -> Array:
        """Give the tensor a buffer on the device, and return its counterpart on the host."""
        needed = math.prod(shape) * np.dtype(self._types[name]).itemsize
        size = self._buffers[name].on_host.size if name in self._buffers else -1
        if size < needed:  # doubled, so that the outgrown ones add up to little
            size = max(needed, 2 * size, 1)
            self._buffers[name] = _Buffer(
                self.stream.allocate(size), self.stream.allocate_pinned(size)
            )
        if not self.context.set_tensor_address(name, self._buffers[name].on_device):
            raise the_log().failure(f"bind {name}")
        typed: Array = self._buffers[name].on_host[:needed].view(self._types[name])
        return typed.reshape(shape)


def _numpy_type(dtype: Any) -> Any:
    return ml_dtypes.bfloat16 if dtype == trt.DataType.BF16 else trt.nptype(dtype)
