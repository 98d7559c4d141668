"""A model that TVM has compiled: once for each shape that it is given."""

import os
import statistics
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from pydantic import JsonValue
from tvm import relax

from quantbench.errors import Unsupported
from quantbench.schema.kernels import Executed
from quantbench.schema.result import Transfers
from quantbench.storage.hashes import digest_of
from quantbench_workers.arrays import Tensors
from quantbench_workers.cache import cache_key
from quantbench_workers.process.child import Child
from quantbench_workers.runtimes.base import Engine, Schedules, Setup, Shape, Staged, run_failure
from quantbench_workers.runtimes.tvm.relax.compiler import compile_into
from quantbench_workers.runtimes.tvm.relax.fusion import gist
from quantbench_workers.runtimes.tvm.relax.library import CONTENTS, LIBRARY, Contents
from quantbench_workers.runtimes.tvm.relax.machine import Machine
from quantbench_workers.runtimes.tvm.verify import verify

_VERIFIED = "verified"
_PROFILE_SECONDS, _MOST_PROFILED_CALLS = 0.5, 30


class RelaxEngine(Engine):
    def __init__(self, runtime: str, model: Path, setup: Setup, schedules: Schedules) -> None:
        # Read when a thread first calls a parallel kernel. Each caller gets a pool of its own.
        # Not in os.environ, where a change would keep the children below from being forked.
        os.putenv("TVM_NUM_THREADS", str(setup.threads))
        self._runtime, self._model, self._setup = runtime, model, setup
        self._machine = Machine.here(runtime, setup.threads)
        self._digest, self._schedules = digest_of(model), dict(schedules)
        self._latest = self._compiled(setup.shapes.most) if setup.shapes.are_fixed else None

    def run(self, feeds: Tensors) -> Tensors:
        compiled = self._compiled_for(feeds)
        outputs = compiled.to_host(compiled.call(compiled.to_device(feeds)))
        if not (compiled.folder / _VERIFIED).exists():
            with Child() as child:  # so that onnxruntime's memory does not count as this one's
                child.call(verify, self._model, feeds, outputs, compiled.contents.is_quantized)
            (compiled.folder / _VERIFIED).touch()
        return outputs

    def stage(self, batches: Sequence[Tensors]) -> Staged:
        compiled = self._compiled_for(batches[0])
        started = time.perf_counter()
        given = compiled.to_device(batches[0])
        to_device = time.perf_counter() - started

        def seconds() -> float:
            started = time.perf_counter()
            compiled.call(given)
            return time.perf_counter() - started

        if not self._machine.is_gpu:
            return Staged(seconds)
        outputs, started = compiled.call(given), time.perf_counter()
        compiled.to_host(outputs)
        to_host = time.perf_counter() - started
        return Staged(seconds, Transfers(to_device=to_device * 1e3, to_host=to_host * 1e3))

    def observed(self) -> dict[str, JsonValue]:
        if self._latest is None:
            return {}
        contents = self._latest.contents
        seen: dict[str, JsonValue] = {
            "kernels": len({each.task for each in contents.calls}),
            "tuned_kernels": len({each.task for each in contents.calls if each.tuned}),
        }
        return seen | ({"instructions": {**contents.instructions}} if contents.is_quantized else {})

    def compiled_file(self) -> Path | None:
        return self._latest.folder / LIBRARY if self._latest and self._schedules else None

    def profile(self, feeds: Tensors) -> list[Executed]:
        compiled = self._compiled_for(feeds)
        calls, given = compiled.contents.calls, compiled.to_device(feeds)
        deadline = time.monotonic() + _PROFILE_SECONDS
        passes = [compiled.time_kernels(given)]
        while len(passes) < _MOST_PROFILED_CALLS and time.monotonic() < deadline:
            passes.append(compiled.time_kernels(given))
        return [
            Executed(
                operator=call.kernel,
                names=(call.layer,) if call.layer else (),
                role=call.role,
                precision=call.precision,
                device="cuda" if self._machine.is_gpu else "cpu",
                ms=statistics.median(seconds) * 1e3,
                tuned=call.tuned,
            )
            for call, *seconds in zip(calls, *passes, strict=False)
        ]

    def _compiled_for(self, feeds: Tensors) -> "_Compiled":
        shapes = {name: array.shape for name, array in feeds.items()}
        if self._latest is None or self._latest.shapes != shapes:
            self._latest = self._compiled(shapes)
        return self._latest

    def _compiled(self, shapes: dict[str, Shape]) -> "_Compiled":
        setup, lowered = self._setup, self._setup.options.get("graph") != "naive"
        how = shapes, self._runtime, lowered, self._schedules

        def write(folder: Path) -> None:
            # The compiler's memory is no part of the model's.
            with Child(imports=[compile_into.__module__]) as child:
                child.call(compile_into, folder, self._model, *how)

        assert setup.cache, "every context has one"
        key = cache_key("tvm", self._digest, self._machine.architecture, *how)
        return _Compiled(setup.cache.fill(key, write), shapes, self._machine.device)


class _Compiled:
    def __init__(self, folder: Path, shapes: dict[str, Shape], device: Any) -> None:
        self.folder, self.shapes, self._device = folder, shapes, device
        self.contents = Contents.model_validate_json((folder / CONTENTS).read_bytes())
        self._library = tvm.runtime.load_module(str(folder / LIBRARY))
        self._own = threading.local()  # a virtual machine serves one caller at a time

    def to_device(self, feeds: Tensors) -> list[Any]:
        arrays = (np.asarray(feeds[name], order="C") for name in self.contents.inputs)
        return [tvm.runtime.tensor(each, self._device) for each in arrays]

    def call(self, given: list[Any]) -> Any:
        if not hasattr(self._own, "main"):
            self._own.machine = relax.VirtualMachine(self._library, self._device)
            self._own.main = self._own.machine["main"]
        try:
            outputs = self._own.main(*given)
            self._device.sync()
        except Exception as error:  # TVM raises errors of every built-in type
            raise run_failure("TVM", {}, gist(error)) from error
        return outputs

    def to_host(self, outputs: Any) -> Tensors:
        names = self.contents.outputs
        values = list(outputs) if len(names) > 1 else [outputs]
        if not all(hasattr(each, "numpy") for each in values):
            raise Unsupported("TVM gives one of its outputs as something other than a tensor.")
        return {name: each.numpy() for name, each in zip(names, values, strict=True)}

    def time_kernels(self, given: list[Any]) -> list[float]:
        """Seconds for each of `contents.calls`."""
        kernels, stamps = {each.kernel for each in self.contents.calls}, []

        def before_and_after(_: object, name: str, *__: object) -> None:
            if name in kernels:
                self._device.sync()
                stamps.append(time.perf_counter())

        machine = relax.VirtualMachine(self._library, self._device)
        machine.set_instrument(before_and_after)
        machine["main"](*given)
        return [end - start for start, end in zip(stamps[::2], stamps[1::2], strict=True)]
