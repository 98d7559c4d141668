"""Write a Draft's plan into its graph, in the Form that a target needs."""

import onnx_ir as ir
from onnx_ir.passes.common import DeduplicateHashedInitializersPass

from quantbench.version import __version__
from quantbench_workers.compress.draft import Draft
from quantbench_workers.compress.export.blockwise import write_blocks
from quantbench_workers.compress.export.floats import write_floats
from quantbench_workers.compress.export.integers import write_quantized
from quantbench_workers.graph.passes.prepare import tidy
from quantbench_workers.runtimes.forms import Form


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
    model.producer_name, model.producer_version = "quantbench", __version__
    return model
