"""The `cast` step."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir

from quantbench.errors import BadData, BadSpec, Unsupported, suggest
from quantbench.schema.options.steps import Cast
from quantbench.schema.result import StepReport
from quantbench_workers.compress.context import Context
from quantbench_workers.compress.draft import Draft, weight_share
from quantbench_workers.compress.plans import FloatPlan
from quantbench_workers.graph.editing import constant, is_constant, name_of, operator
from quantbench_workers.graph.layers import excluded, find_layers
from quantbench_workers.graph.skeleton import element_types
from quantbench_workers.runtimes.onnxruntime.graph_runner import GraphRunner

FP16_LARGEST = 65504.0
_HEADROOM = 2  # for inputs a little wilder than the calibration samples
_FP16_SMALLEST = 6.1e-5
_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
# Long sums, powers and their inverses: the parts of a spelled-out norm, which overflow first.
_DELICATE = {
    *("CumSum", "Exp", "Log", "Pow", "Reciprocal", "Sqrt", "ReduceL1", "ReduceL2"),
    *("ReduceLogSumExp", "ReduceMean", "ReduceProd", "ReduceSum", "ReduceSumSquare"),
}

Narrowed = dict[ir.Node, tuple[int, ...]]


def cast(draft: Draft, config: Cast, context: Context) -> Draft:
    model, layers = draft.model, find_layers(draft.model)
    types = element_types(model)
    possible = {node: _narrowable(node, model, types) for node in model.graph.all_nodes()}
    wanted = _wanted(model, config, {layer.node for layer in layers})
    chosen: Narrowed = {node: possible[node] for node in wanted if possible[node]}
    by_request = excluded(map(name_of, possible), config.exclude)
    skipped = {
        name_of(node): "the recipe excludes it" for node in chosen if node.name in by_request
    }
    notes: list[str] = []
    overflowing: dict[str, float] = {}
    if config.format == "fp16":
        # The delicate nodes stay in float32 anyway, but a user should hear of their ranges too.
        delicate = {
            node: slots for node, slots in possible.items() if slots and operator(node) in _DELICATE
        }
        overflowing = _overflowing(
            model, chosen | delicate, context.runner(config.device), context, notes
        )
        skipped |= _unfit_for_fp16(chosen, overflowing)
    nodes = {name_of(node): slots for node, slots in chosen.items() if node.name not in skipped}
    if not nodes:
        raise Unsupported(f"No node of the model can compute in {config.format}.")
    changed = tuple(layer.name for layer in layers if layer.node.name in nodes)
    report = StepReport(
        step="cast",
        changed=changed,
        skipped=skipped,
        weight_share=weight_share(layers, changed),
        overflowing=overflowing,
        notes=tuple(notes),
    )
    plan = FloatPlan(format=config.format, nodes=nodes)
    return replace(draft, floats=plan, reports=(*draft.reports, report))


def cast_only(before: Draft, after: Draft, names: Sequence[str]) -> Draft:
    """`after`, with every other node in float32."""
    assert after.floats is not None
    own = {layer.node.name for layer in find_layers(after.model) if layer.name in names}
    nodes = {name: slots for name, slots in after.floats.nodes.items() if name in own}
    return replace(after, floats=FloatPlan(format=after.floats.format, nodes=nodes))


def _wanted(model: ir.Model, config: Cast, weighted: set[ir.Node]) -> list[ir.Node]:
    known = {schema.name for schema in onnx.defs.get_all_schemas()}
    for name in (*(config.operators or ()), *config.keep):
        if name not in known:
            raise BadSpec(f"ONNX has no operator '{name}'.", suggest(name, sorted(known), most=0))
    nodes = [node for node in model.graph.all_nodes() if operator(node) not in config.keep]
    if config.format == "bfp16":
        products = set(config.operators or _PRODUCTS).intersection(_PRODUCTS)
        return [node for node in nodes if operator(node) in products]
    if config.operators is not None:
        return [node for node in nodes if operator(node) in config.operators]
    return _layers_and_between(nodes, weighted)


def _layers_and_between(nodes: Sequence[ir.Node], weighted: set[ir.Node]) -> list[ir.Node]:
    """What comes before the first layer or after the last, such as box decoding, stays exact."""
    layers = {node for node in nodes if node in weighted or operator(node) in _PRODUCTS}
    upstream, reached = set(layers), set(layers)
    for node in reversed(nodes):
        if not upstream.isdisjoint(node.successors()):
            upstream.add(node)
    for node in nodes:
        # A Cast or a Shape ends the trail, which keeps arithmetic on sizes out of it.
        passes_on = operator(node) not in {"Cast", "Shape", "Size", *_DELICATE}
        if passes_on and node in upstream and not reached.isdisjoint(node.predecessors()):
            reached.add(node)
    return [node for node in nodes if node in reached]


def _narrowable(
    node: ir.Node, model: ir.Model, types: Mapping[str, ir.DataType]
) -> tuple[int, ...]:
    """The inputs that share the result's type. Others, such as a Resize's scales, stay exact."""
    branches = any(each.type == ir.AttributeType.GRAPH for each in node.attributes.values())
    if branches or not onnx.defs.has(operator(node), model.opset_imports[""]):
        return ()
    schema = onnx.defs.get_schema(node.op_type, model.opset_imports[""])
    shared = schema.outputs[0].type_str
    allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    if "tensor(float16)" not in allowed.get(shared, ()) or not schema.inputs:
        return ()
    slots = {
        slot: value
        for slot, value in enumerate(node.inputs)
        if value and schema.inputs[min(slot, len(schema.inputs) - 1)].type_str == shared
    }
    known = {types.get(name_of(value)) for value in slots.values()} - {None}
    return tuple(slots) if known == {ir.DataType.FLOAT} else ()


def _overflowing(
    model: ir.Model, chosen: Narrowed, runner: GraphRunner, context: Context, notes: list[str]
) -> dict[str, float]:
    """The tensors that come near fp16's largest value, with the largest that each reached."""
    values = {value for node, slots in chosen.items() for value in _touched(node, slots)}
    peaks = {
        name_of(each): _peak(array) for each in values if (array := constant(each)) is not None
    }
    computed = sorted(name_of(value) for value in values if not is_constant(value))
    try:
        for tensors in runner.watch(model, computed, context.samples, "Looking for overflow"):
            for name, tensor in tensors.items():
                peaks[name] = max(peaks.get(name, 0.0), _peak(tensor))
    except (BadData, Unsupported):
        if not context.random_samples or runner.device not in ("auto", "cpu"):
            raise
    if context.random_samples:
        notes.append("Without real samples, activations that overflow fp16 may have been missed.")
    return {name: peaks[name] for name in sorted(peaks) if peaks[name] > FP16_LARGEST / _HEADROOM}


def _unfit_for_fp16(chosen: Narrowed, overflowing: Mapping[str, float]) -> dict[str, str]:
    reasons = {}
    for node, slots in chosen.items():
        touched = _touched(node, slots)
        scalars = [a for value in touched if (a := constant(value)) is not None and a.size == 1]
        if any(value.name in overflowing for value in touched):
            reasons[name_of(node)] = "its values would overflow fp16"
        elif any(0 < _peak(scalar) < _FP16_SMALLEST for scalar in scalars):
            reasons[name_of(node)] = "it has a constant too small for fp16"
    return reasons


def _touched(node: ir.Node, slots: Sequence[int]) -> list[ir.Value]:
    return [value for value in (node.outputs[0], *(node.inputs[slot] for slot in slots)) if value]


def _peak(array: np.ndarray) -> float:
    """Infinity is no overflow: fp16 has it too."""
    peak = max(float(array.max(initial=0)), -float(array.min(initial=0)))
    return peak if np.isfinite(peak) else _peak(array[np.isfinite(array)])
