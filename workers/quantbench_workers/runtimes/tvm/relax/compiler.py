"""Schedule a model's kernels, compile them, and read what came out."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import tvm
from tvm import relax
from tvm.s_tir import Schedule
from tvm.s_tir.schedule import Trace

from quantbench_workers.runtimes.base import Shape
from quantbench_workers.runtimes.tvm.relax.fusion import Fused, fuse, refusing
from quantbench_workers.runtimes.tvm.relax.integers.dot_products import register_all_in
from quantbench_workers.runtimes.tvm.relax.integers.schedule import (
    integer_schedules,
    is_integer_kernel,
)
from quantbench_workers.runtimes.tvm.relax.library import CONTENTS, LIBRARY, Contents
from quantbench_workers.runtimes.tvm.relax.machine import Machine

_IN_ASSEMBLY = re.compile(
    r"^\s+(?:\{vex\}\s+)?(vpdp\w+|v?pmadd\w+|v?pmulld|vfmadd|[su]+dot|fmla)", re.M
)
_IN_CUDA = re.compile(r"(?<=[^\w])(?<!int )__(dp4a)\(|(mma_sync|mma\.sync)")


def compile_into(
    folder: Path,
    model: Path,
    shapes: dict[str, Shape],
    runtime: str,
    lowered: bool,
    schedules: Mapping[str, str | None],
) -> None:
    machine = Machine.here(runtime, threads=1)
    fused = fuse(model, shapes, machine, lowered=lowered)
    with refusing("compile"):
        built = build(fused, machine, schedules)
        built.export_library(str(folder / LIBRARY))
    contents = Contents(
        inputs=fused.inputs,
        outputs=fused.outputs,
        calls=[x.model_copy(update={"tuned": x.task in schedules}) for x in fused.calls],
        is_quantized=fused.is_quantized,
        # Generating the code again as text takes as long as compiling did.
        instructions=instructions_in(built.mod, machine) if fused.is_quantized else {},
    )
    (folder / CONTENTS).write_text(contents.model_dump_json())


def build(fused: Fused, machine: Machine, schedules: Mapping[str, str | None]) -> Any:
    module = tvm.IRModule(dict(fused.module.functions_items()), fused.module.attrs)
    for name, task in {call.kernel: call.task for call in fused.calls}.items():
        kernel, trace = fused.kernel(name), schedules.get(task)
        kernel = _as_recorded(kernel, trace) if trace else untuned(kernel, machine)
        # Marked, or a GPU's pipeline would schedule it a second time.
        scheduled = kernel["main"].with_attr("tirx.is_scheduled", True)
        module[module.get_global_var(name)] = scheduled.without_attr("global_symbol")
    module = relax.transform.DeadCodeElimination()(module)
    return tvm.compile(module, machine.target)


def untuned(kernel: Any, machine: Machine) -> Any:
    """TVM leaves a processor's loops as they were written, and has rules of thumb for a GPU's."""
    if machine.is_gpu:
        return _by_rule_of_thumb(kernel, machine)
    return integer_schedules(kernel, sampled=False)[0].mod if is_integer_kernel(kernel) else kernel


def _by_rule_of_thumb(kernel: Any, machine: Machine) -> Any:
    from tvm.s_tir.dlight import gpu

    for rule in (gpu.Matmul, gpu.GEMV, gpu.Reduction, gpu.GeneralReduction, gpu.Fallback):
        # On a kernel that it does not suit, a rule may raise, or give what does not compile.
        with suppress(Exception), machine.target:
            if schedule := rule().apply(kernel["main"], machine.target, False):
                tvm.tirx.build(schedule.mod, target=machine.target)
                return schedule.mod
    return kernel


def instructions_in(module: Any, machine: Machine) -> dict[str, int]:
    code = code_of(module, machine)
    if machine.is_gpu:
        return dict(Counter(dot or "mma" for dot, _ in _IN_CUDA.findall(code)))
    return dict(Counter(_IN_ASSEMBLY.findall(code)))


def code_of(module: Any, machine: Machine) -> str:
    """CUDA source, or assembly."""
    kind, form = ("cuda", "cuda") if machine.is_gpu else ("llvm", "asm")
    return "".join(each.inspect_source(form) for each in _within(module) if each.kind == kind)


def to_ptx(source: str, machine: Machine) -> str:
    """With the compiler that TVM uses, which needs no GPU."""
    from tvm.support import nvcc

    with refusing("compile"):
        return bytes(nvcc.compile_cuda(source, "ptx", machine.architecture)).decode()


def _within(module: Any) -> list[Any]:
    return [module, *(each for inner in module.imports for each in _within(inner))]


def _as_recorded(kernel: Any, trace: str) -> Any:
    register_all_in(trace)
    schedule = Schedule(kernel)
    Trace.apply_json_to_schedule(json.loads(trace), schedule)
    return schedule.mod
