"""The `tvm-cpu` and `tvm-cuda` runtimes."""

import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from quantbench.errors import Unsupported
from quantbench.extras import how_to_add
from quantbench.schema.kernels import Executed
from quantbench.schema.workloads import Workload
from quantbench_workers.arrays import Tensors
from quantbench_workers.devices import cpu
from quantbench_workers.runtimes import forms
from quantbench_workers.runtimes.accelerated import Accelerated
from quantbench_workers.runtimes.base import (
    Available,
    Engine,
    Runtime,
    Schedules,
    Setup,
    Unavailable,
)
from quantbench_workers.runtimes.onnxruntime.cpu import processor_form

_LINKERS = ("g++", "gcc", "clang++", "clang", "c++", "cc")


class _Tvm(Runtime):
    name: str
    library = "quantbench_workers.runtimes.tvm.relax.engine"
    fixes_shapes = True
    may_be_very_slow = True

    def __init__(self, schedules: Schedules | None = None) -> None:
        self._schedules = schedules or {}

    def tuned(self, schedules: Schedules) -> Runtime:
        return type(self)(schedules)

    @contextmanager
    def load(self, model: Path, setup: Setup) -> Iterator[Engine]:
        from quantbench_workers.runtimes.tvm.relax.engine import RelaxEngine

        yield RelaxEngine(self.name, model, setup, self._schedules)

    def profile(self, model: Path, setup: Setup, feeds: Tensors) -> list[Executed]:
        from quantbench_workers.runtimes.tvm.relax.engine import RelaxEngine

        with ThreadPoolExecutor(1) as fresh:  # a thread's pool keeps the size that it first had
            return fresh.submit(
                RelaxEngine(self.name, model, setup, self._schedules).profile, feeds
            ).result()


class TvmCpu(_Tvm):
    name = "tvm-cpu"

    def slow_imports(self, workload: Workload) -> tuple[str, ...]:
        return (self.library,)

    def probe(self) -> Available | Unavailable:
        """Without importing it, which takes seconds of every worker's start."""
        try:
            installed = _installed_version(how_to_add("tvm"))
        except Unsupported as error:
            return Unavailable(reason=str(error))
        facts = cpu.environment()
        # Virtual machines give one name to processors of several generations.
        sets = "+".join(cpu.instruction_sets()) or "no extensions"
        return Available(
            device=cpu.processor_name(),
            version=installed,
            form=processor_form(),
            options={},
            environment=facts | {"int8_kernels": True, "tvm": installed},
            machine=f"{cpu.processor_name()} ({sets}), {_cores()}, TVM {installed}",
        )


class TvmCuda(_Tvm, Accelerated):
    name = "tvm-cuda"
    form = forms.TVM_CUDA
    install = how_to_add("tvm-cuda")

    def probe(self) -> Available | Unavailable:
        if isinstance(found := super().probe(), Available):
            return found.model_copy(update={"machine": f"{found.device}, TVM {found.version}"})
        return found

    def start(self) -> dict[str, str]:
        installed = _installed_version(self.install)
        from quantbench_workers.runtimes.tvm.relax import compiler, machine, tvm

        if not (tvm.runtime.enabled("cuda") and tvm.cuda().exist):
            raise Unsupported("TVM cannot reach the GPU: it needs CUDA 13.", self.install)
        try:
            compiler.to_ptx("__global__ void nothing() {}", machine.Machine.here(self.name, 1))
        except Unsupported as error:
            raise Unsupported(error.cause, self.install) from error
        return {"tvm": installed}


def _installed_version(how_to_install: str) -> str:
    try:
        installed = version("apache-tvm")
    except PackageNotFoundError:
        raise Unsupported("TVM is missing.", how_to_install) from None
    if not any(map(shutil.which, _LINKERS)):
        raise Unsupported(
            "TVM needs a C compiler, to link what it builds.", "Install gcc or clang."
        )
    return installed


def _cores() -> str:
    return "1 core" if cpu.usable_cores() == 1 else f"{cpu.usable_cores()} cores"
