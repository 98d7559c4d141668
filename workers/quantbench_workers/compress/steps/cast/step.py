"""The `cast` step."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import onnx
import onnx_ir as ir

from quantbench.errors import BadSpec, Unsupported, suggest
from quantbench.schema.options.steps import Cast
from quantbench.schema.result import StepReport
from quantbench_workers.compress.checks.back_off import (
    GOOD_DB,
    BackedOff,
    Sqnr,
    back_off,
    to_check_on,
)
from quantbench_workers.compress.checks.fidelity import Fidelity
from quantbench_workers.compress.context import Context
from quantbench_workers.compress.draft import Draft, weight_share
from quantbench_workers.compress.export.floats import narrowable
from quantbench_workers.compress.plans import FloatPlan
from quantbench_workers.compress.steps.cast.coordinates import needing_every_digit
from quantbench_workers.compress.steps.cast.overflow import overflowing_tensors, unfit_for_fp16
from quantbench_workers.graph.editing import name_of, operator
from quantbench_workers.graph.layers import Kind, Layer, excluded, find_layers
from quantbench_workers.graph.skeleton import element_types

_GOOD_FP16_DB = 40.0  # sound models reach 50 or more
_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
# Long sums, powers and their inverses: the parts of a spelled-out norm, which overflow first.
_DELICATE = {
    *("CumSum", "Exp", "Log", "Pow", "Reciprocal", "Sqrt", "ReduceL1", "ReduceL2"),
    *("ReduceLogSumExp", "ReduceMean", "ReduceProd", "ReduceSum", "ReduceSumSquare"),
}


def cast(draft: Draft, config: Cast, context: Context) -> Draft:
    model, layers = draft.model, find_layers(draft.model)
    types = element_types(model)
    possible = {
        node: narrowable(node, model.opset_imports[""], types) for node in model.graph.all_nodes()
    }
    wanted = _wanted(model, config, {layer.node for layer in layers})
    in_integers = {x.node for x in layers if x.kind is Kind.TABLE and x.name in draft.blocks}
    chosen = {node: possible[node] for node in wanted if possible[node] and node not in in_integers}
    by_request = excluded(map(name_of, possible), config.exclude)
    skipped = {name_of(x): why for x, why in needing_every_digit(model).items() if x in chosen}
    skipped |= {name_of(x): "the recipe excludes it" for x in chosen if x.name in by_request}
    notes: list[str] = []
    overflowing: dict[str, float] = {}
    if config.format == "fp16":
        # The delicate nodes stay in float32 anyway, but a user should hear of their ranges too.
        delicate = {
            node: slots for node, slots in possible.items() if slots and operator(node) in _DELICATE
        }
        overflowing = overflowing_tensors(
            model, chosen | delicate, context.runner(config.device), context, notes
        )
        skipped |= unfit_for_fp16(chosen, overflowing)
    nodes = {name_of(node): slots for node, slots in chosen.items() if node.name not in skipped}
    if not nodes:
        raise Unsupported(f"No node of the model can compute in {config.format}.")
    result = replace(draft, floats=FloatPlan(format=config.format, nodes=nodes))
    # On noise, a model may well be fragile where it never is in use.
    if config.checks_itself and not context.random_samples:
        checked = _self_check(result, layers, context)
        result, notes = checked.draft, [*notes, *checked.notes]
        skipped |= {
            name: f"in {config.format} it alone brought the output down to {alone:.0f} dB"
            for name, alone in checked.spared.items()
        }
    changed = tuple(layer.name for layer in layers if layer.node.name in _plan(result).nodes)
    report = StepReport(
        step="cast",
        changed=changed,
        skipped=skipped,
        weight_share=weight_share(layers, changed),
        overflowing=overflowing,
        notes=tuple(notes),
    )
    return replace(result, reports=(*draft.reports, report))


def cast_only(before: Draft, after: Draft, names: Sequence[str]) -> Draft:
    """`after`, with every other node in float32, and nothing quantized."""
    wanted, after = set(names), replace(after, integers=None, blocks={})
    return _only(after, (name_of(x.node) for x in find_layers(after.model) if x.name in wanted))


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


def _self_check(draft: Draft, layers: Sequence[Layer], context: Context) -> BackedOff:
    weighted = {name_of(layer.node) for layer in layers}.intersection(_plan(draft).nodes)

    def spare(current: Draft, name: str, alone: float, sqnr: Sqnr) -> Draft | None:
        others = [each for each in _plan(current).nodes if each != name]
        # A variant with none of its layers cast would only mislead.
        is_left = weighted.intersection(others) if weighted else others
        return _only(current, others) if is_left else None

    plan, samples = _plan(draft), to_check_on(context.samples, layers, context.seed)
    try:
        fidelity = Fidelity(draft.model, samples, context.runner())
    except Unsupported as error:  # its target may still run it, as with a TensorRT plugin
        return BackedOff(draft, math.nan, {}, (f"It could not check itself. {error.cause}",))
    good_db = _GOOD_FP16_DB if plan.format == "fp16" else GOOD_DB
    return back_off(draft, list(plan.nodes), _only, spare, fidelity, good_db)


def _plan(draft: Draft) -> FloatPlan:
    assert draft.floats is not None
    return draft.floats


def _only(draft: Draft, nodes: Iterable[str]) -> Draft:
    plan = _plan(draft)
    kept = {name: plan.nodes[name] for name in nodes if name in plan.nodes}
    return replace(draft, floats=FloatPlan(format=plan.format, nodes=kept))
