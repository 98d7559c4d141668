"""What a child process asks of onnxruntime's real providers, once the stand-in libraries are in."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.capi import _pybind_state

from quantbench_workers.arrays import Tensors
from quantbench_workers.devices.nvidia import open_context
from quantbench_workers.runtimes.base import Setup
from quantbench_workers.runtimes.onnxruntime.session import CUDA, OPTIMIZED, TENSORRT, Session
from quantbench_workers.runtimes.registry import RUNTIMES
from tests.workers.runtimes.doubles.nvidia_libraries import counter

_COUNTERS = "kernel_launches", "graph_launches", "device_waits"


def heavy_nodes_on_the_cpu(path: Path, setup: Setup) -> dict[str, str]:
    """Their operators, by name. onnxruntime keeps arithmetic on sizes on the host by design."""
    with tempfile.TemporaryDirectory() as folder:
        session = RUNTIMES["onnxruntime-cuda"]._session(path, setup, Path(folder))
        session.end_profile()
        graph = onnx.load(Path(folder, OPTIMIZED), load_external_data=False).graph
    elsewhere, heavy = session.observed()["nodes_elsewhere"], {}
    sizes, constants = set(), {"", *(each.name for each in graph.initializer)}
    for node in graph.node:
        variables = set(node.input) - constants
        if node.op_type in ("Shape", "Size") or (variables and variables <= sizes):
            sizes.update(node.output)
        elif node.name in elsewhere:
            heavy[node.name] = node.op_type
    return heavy


def output_shapes(path: Path, setup: Setup, feeds: Tensors) -> list[tuple[int, ...]]:
    """Each kernel checks its operands on the host before it launches anything."""
    with RUNTIMES["onnxruntime-cuda"].load(path, setup) as engine:
        engine.stage([feeds]).seconds()
        return [each.shape for each in engine.run_all(feeds).values()]


def operators_with_bf16(opset: int) -> set[str]:
    """Those of which one kernel takes it for every input that ONNX allows it for."""
    bf16, found = "tensor(bfloat16)", set()
    for kernel in _pybind_state.get_all_opkernel_def():
        if (kernel.provider, kernel.domain) != (CUDA, "") or not onnx.defs.has(
            kernel.op_name, opset
        ):
            continue
        schema, (first, last) = onnx.defs.get_schema(kernel.op_name, opset), kernel.version_range
        taken = [
            kernel.type_constraints.get(x.type_str, [bf16])
            for x in schema.inputs
            if bf16 in x.types
        ]
        if first <= schema.since_version <= last and taken and all(bf16 in x for x in taken):
            found.add(kernel.op_name)
    return found


def calls_made(path: Path, setup: Setup) -> list[dict[str, int]]:
    """What CUDA was asked in a first `run`, and in a warm call that is timed."""

    def during(call):
        for name in _COUNTERS:
            counter(name).value = 0
        call()
        return {name: counter(name).value for name in (*_COUNTERS, "is_busy")}

    feeds = {name: np.zeros(shape, np.float32) for name, shape in setup.shapes.most.items()}
    with RUNTIMES["onnxruntime-cuda"].load(path, setup) as engine:
        first, staged = during(lambda: engine.run(feeds)), engine.stage([feeds])
        return [first, [during(staged.seconds) for _ in range(5)][-1]]


def load_on_tensorrt(path: Path) -> None:
    Session(path, 1, {}, {TENSORRT: {}, CUDA: {}})


def contexts_opened() -> int:
    (retained := counter("contexts_retained", "libcuda.so.1")).value = 0
    open_context()
    return retained.value


def precisions(path: Path, setup: Setup) -> dict[str, str]:
    """Of the products in its profile, by operator."""
    inputs = onnx.load(path).graph.input
    feeds = {x.name: np.zeros(setup.shapes.most[x.name], np.float32) for x in inputs}
    kernels = RUNTIMES["onnxruntime-cuda"].profile(path, setup, feeds)
    return {each.operator: each.precision for each in kernels if each.role == "product"}
