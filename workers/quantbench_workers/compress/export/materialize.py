"""Write a Draft's plan into its graph, in the Form that a target needs."""

import onnx_ir as ir
from onnx_ir.passes.common import DeduplicateHashedInitializersPass

from quantbench.version import __version__
from quantbench_workers.compress.draft import Draft
from quantbench_workers.compress.export.blockwise import write_blocks
from quantbench_workers.compress.export.floats import write_floats
from quantbench_workers.compress.export.integers import write_quantized
from quantbench_workers.graph.editing import Inserter, constant, input_of, name_of, operator
from quantbench_workers.graph.passes.prepare import tidy
from quantbench_workers.runtimes.forms import Form

_WEIGHT_AND_ZERO_POINT = {"DequantizeLinear": (0, 2), "MatMulInteger": (1, 3)}


def materialize(draft: Draft, form: Form) -> ir.Model:
    """Give a graph that runs as the variant will."""
    model = draft.model.clone()
    if draft.integers:
        model = write_quantized(model, draft.integers, draft.roundings, form, draft.floats)
    if draft.blocks:
        model = write_blocks(model, draft.blocks, form)
    if floats := draft.floats:
        real = form.loads(floats.format)
        operators = form.bf16_operators if real and floats.format == "bf16" else None
        model = write_floats(model, floats, emulated=not real, operators=operators)
    tidy(model)
    return model


def export(draft: Draft, form: Form) -> ir.Model:
    """Give the graph to save, in which equal weights are stored once."""
    model = materialize(draft, form)
    DeduplicateHashedInitializersPass()(model)
    _part_zero_points(model)
    model.producer_name, model.producer_version = "quantbench", __version__
    return model


def _part_zero_points(model: ir.Model) -> None:
    """With x64quantprecision, onnxruntime fails to load int8 weights that share one."""
    for node in model.graph.all_nodes():
        if not (slots := _WEIGHT_AND_ZERO_POINT.get(operator(node))):
            continue
        weight, zero = (input_of(node, slot) for slot in slots)
        if zero is None or len(zero.uses()) == 1 or constant(weight) is None:
            continue
        if (array := constant(zero)) is not None and array.dtype == "int8":
            own = Inserter(node, name_of(node)).constant(array, "zero_point")
            node.replace_input_with(slots[1], own)
