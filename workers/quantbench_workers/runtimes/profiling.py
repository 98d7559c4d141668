"""A separate pass, after the timing, that finds where a call's time goes."""

import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from quantbench.schema.evidence import BatchScan
from quantbench.schema.kernels import BEFORE_ANY_LAYER, Executed, profile_without_a_file
from quantbench.schema.result import Kernel, LayerTime, Point, Profile, Work
from quantbench_workers.data.samples import Samples
from quantbench_workers.graph.editing import name_of
from quantbench_workers.graph.io import load_model, save_model
from quantbench_workers.graph.layer_index import LayerIndex, is_layer, why_unfolded
from quantbench_workers.graph.passes.prepare import flatten_and_name
from quantbench_workers.runtimes.base import Runtime, Setup, seconds_for_a_call

_RENAMED = re.compile("(_MatMul)?_quant$")  # by onnxruntime's quantizer
_QUANTIZERS = ("QuantizeLinear", "DynamicQuantizeLinear", "DequantizeLinear")
_LARGEST_SCANNED = 1024
_LONG_CALL_MS = 20


def profile_file(
    runtime: Runtime, path: Path, setup: Setup, point: Point, samples: Samples, scratch: Path
) -> Profile:
    [feeds] = samples.for_timing(point.batch_size, point.axes, most=1)
    setup = replace(setup, concurrency=1)
    if setup.kind != "onnx":
        return profile_without_a_file(runtime.profile(path, setup, feeds), point)
    model = load_model(path)
    names = [node.name for node in model.graph.all_nodes()]
    flatten_and_name(model)
    if set(names) != {node.name for node in model.graph.all_nodes()} or len(set(names)) < len(
        names
    ):
        path = scratch / "named.onnx"
        save_model(model, path, "named.weights")
    return by_layer(runtime.profile(path, setup, feeds), model, point)


def by_layer(executed: Sequence[Executed], model: ir.Model, point: Point) -> Profile:
    """Map a runtime's kernels back, through its fusions, to the layers of the file."""
    layer_index, batch_norms = LayerIndex(model), {}
    kernels: dict[ir.Node | None, list[Kernel]] = defaultdict(list)
    layer = None
    for kernel in executed:
        nodes = [layer_index.by_name[name] for name in kernel.names if name in layer_index.by_name]
        node = next(iter(nodes), None)
        if node and kernel.role == "product":
            node = layer = next(filter(is_layer, nodes), layer_index.layer_before(node))
        elif node:
            layer = layer_index.layer_served(node)
        # Otherwise the runtime added it, and it counts with the kernel before.
        work = _work(kernel, node, layer_index)
        norm = next((x for x in nodes if x.op_type == "BatchNormalization"), None)
        if norm and work == "other":
            node, batch_norms[name_of(norm)] = norm, why_unfolded(norm)
        kernels[layer].append(kernel.as_kernel(node.name if node else None, work))
    layers = []
    for layer in [None, *model.graph.all_nodes()]:
        if layer in kernels:
            weights, sparse = layer_index.weights_of(layer) if layer else (None, False)
            name = _RENAMED.sub("", name_of(layer)) if layer else BEFORE_ANY_LAYER
            layers.append(
                LayerTime(layer=name, weights=weights, sparse=sparse, kernels=tuple(kernels[layer]))
            )
    return Profile(layers=tuple(layers), batch_norms=batch_norms, **dict(point))


def _work(executed: Executed, node: ir.Node | None, layer_index: LayerIndex) -> Work:
    if executed.role == "product":
        return executed.work
    changes_layout = executed.operator == "Transpose" and not (node and node.op_type == "Transpose")
    # torch computes these in several steps, none of which is named for it.
    is_quantizer = node and node.op_type in _QUANTIZERS and executed.operator.islower()
    prepares = node and layer_index.prepares_weights(node)
    if executed.role == "conversion" or changes_layout or is_quantizer or prepares:
        return "conversion"
    return "other"


def scan_batch_sizes(
    runtime: Runtime, path: Path, setup: Setup, start: Point, samples: Samples
) -> BatchScan:
    """Milliseconds a call, doubling the batch until calls are long. Only a rough guide."""
    scan, size = {}, start.batch_size
    with runtime.load(path, replace(setup, concurrency=1)) as engine:
        while size <= _LARGEST_SCANNED:
            [feeds] = samples.for_timing(size, start.axes, most=1)
            calls: list[float] = []
            while len(calls) < 5 or sum(calls) < _LONG_CALL_MS:
                calls.append(seconds_for_a_call(engine, feeds) * 1e3)
            scan[size] = statistics.median(calls)
            if scan[size] > _LONG_CALL_MS:
                break
            size *= 2
    return BatchScan(start=start, ms_by_size=scan)
