"""What a tuner's process does: build candidates, keep them, and time them when it is told to."""

import statistics
import time
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm.s_tir import meta_schedule

from quantbench.schema.kernel_tuning import Decisions
from quantbench_workers.arrays import Array
from quantbench_workers.kernel_tuning.sketch import Candidate, Found, Sketch, Timed
from quantbench_workers.kernel_tuning.space import Scheduled, Space
from quantbench_workers.runtimes.base import Shape
from quantbench_workers.runtimes.tvm.relax.compiler import untuned
from quantbench_workers.runtimes.tvm.relax.fusion import fuse, refusing
from quantbench_workers.runtimes.tvm.relax.integers.schedule import is_integer_kernel
from quantbench_workers.runtimes.tvm.relax.machine import Machine

_TIMING_SECONDS = 0.03
_FEWEST_CALLS = 5
_HOPELESS = 3  # times the best so far, beyond which one call tells enough
_OUTPUTS_KEPT = 32


class BuilderRunner:
    def __init__(self, runtime: str, threads: int, folder: Path) -> None:
        """`folder` has a file for each task."""
        self._machine, self._folder = Machine.here(runtime, threads), folder
        self._built: dict[str, Any] = {}
        self._settled: Scheduled | None = None
        self._kernel = cache(lambda task: tvm.ir.load_json((folder / task).read_text()))
        self._space = cache(lambda task: Space(self._kernel(task), self._machine))
        self._arrays = lru_cache(1)(lambda task: _arguments(self._kernel(task), self._machine))
        self._tensors = lru_cache(1)(
            lambda task: [tvm.runtime.tensor(x, self._machine.device) for x in self._arrays(task)]
        )

    def find_kernels(self, model: Path, shapes: dict[str, Shape], lowered: bool) -> list[Found]:
        """One for each call. Their files go into the folder."""
        fused, found = fuse(model, shapes, self._machine, lowered=lowered), []
        for call in fused.calls:
            kernel = fused.kernel(call.kernel)
            (self._folder / call.task).write_text(tvm.ir.save_json(kernel))
            name = (
                f"{call.layer}, {call.precision}"
                if call.layer
                else call.kernel.removeprefix("fused_")
            )
            found.append(Found(task=call.task, name=name, flops=_flops(kernel)))
        return found

    def sketches(self, task: str) -> list[Sketch]:
        with refusing("tune"):
            return self._space(task).sketches

    def settle(self, candidate: Candidate) -> Decisions | None:
        """Its decisions as TVM takes them, or None if they are not valid."""
        self._settled = self._space(candidate.task).scheduled(candidate.sketch, candidate.decisions)
        return self._settled and self._settled.decisions

    def build_settled(self, task: str, key: str) -> str:
        """Gives its trace."""
        assert self._settled
        self._build(task, key, self._settled.module)
        return self._settled.trace

    def build_untuned(self, task: str) -> None:
        with refusing("compile"):
            self._build(task, task, untuned(self._kernel(task), self._machine))

    def measure(self, task: str, key: str, best_ms: float | None) -> Timed:
        """With no `best_ms`, a slow call is made only once."""
        device, tensors = self._machine.device, self._tensors(task)
        library, function = self._built.pop(key)
        # Or what an earlier candidate wrote would pass for this one's.
        tensors[-1].copyfrom(self._arrays(task)[-1])
        with refusing("run"):
            started = time.perf_counter()
            function(*tensors)
            device.sync()
            seconds = time.perf_counter() - started
            output = tensors[-1].numpy().ravel()
            if seconds < max(_HOPELESS * (best_ms or 0) / 1e3, _TIMING_SECONDS / _FEWEST_CALLS):
                repeats = max(round(_TIMING_SECONDS / seconds / _FEWEST_CALLS), 1)
                timer = library.time_evaluator("main", device, repeats, _FEWEST_CALLS)
                seconds = statistics.median(timer(*tensors).results)
        places = np.linspace(0, len(output) - 1, min(_OUTPUTS_KEPT, len(output))).astype(int)
        outputs = np.nan_to_num(output[places].astype(float), posinf=0, neginf=0)
        return Timed(ms=max(seconds * 1e3, 1e-6), outputs=tuple(outputs), dtype=output.dtype.name)

    def _build(self, task: str, key: str, module: Any) -> None:
        with refusing("compile"):
            library = tvm.tirx.build(module, target=self._machine.target)
            self._built[key] = library, library["main"]  # asking for it generates the machine code
        self._arrays(task)  # now, while others may work too


def _arguments(kernel: Any, machine: Machine) -> list[Array]:
    """The same in every process. Wide integers may be indices, for which only zero is safe."""
    rng, arrays = np.random.default_rng(0), []
    for each in meta_schedule.arg_info.ArgInfo.from_prim_func(kernel["main"]):
        _, dtype, shape = each.as_json()
        if dtype.startswith("float"):
            arrays.append(rng.standard_normal(shape, np.float32).astype(dtype))
        elif dtype in ("int8", "uint8"):
            arrays.append(rng.integers(-4 * (dtype == "int8"), 5, shape, dtype))
        elif dtype == "int32" and machine.is_gpu and is_integer_kernel(kernel):  # four weights each
            arrays.append(rng.integers(-4, 5, (*shape, 4), np.int8).view(dtype)[..., 0])
        else:
            arrays.append(np.zeros(shape, dtype))
    return arrays


def _flops(kernel: Any) -> float:
    with suppress(Exception):  # it cannot count every loop
        return float(tvm.s_tir.analysis.estimate_tir_flops(kernel))
    return 0.0
