"""Bring any model into the plain shape that the compression steps expect."""

from collections.abc import Callable

import onnx_ir as ir
from onnx_ir.passes import common as passes

from quantbench_workers.graph.passes.float32_layers import float32_layers
from quantbench_workers.graph.passes.fold_affine import fold_affine
from quantbench_workers.graph.passes.fold_batchnorm import fold_batchnorm
from quantbench_workers.graph.passes.fold_constants import fold_constants
from quantbench_workers.graph.passes.lower.attention import lower_attention
from quantbench_workers.graph.passes.lower.einsum import lower_einsum
from quantbench_workers.graph.passes.lower.embeddings import lower_embeddings
from quantbench_workers.graph.passes.lower.fused_products import lower_fused_products
from quantbench_workers.graph.passes.name_everything import name_everything
from quantbench_workers.graph.passes.simplify_gemm import simplify_gemm
from quantbench_workers.graph.passes.widen_half import widen_half
from quantbench_workers.graph.skeleton import raise_opset

PER_CHANNEL_OPSET = 13

lift_constants = passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)


def flatten_and_name(model: ir.Model) -> None:
    """Changes no arithmetic, and gives each layer the name that all variants know it by."""
    passes.InlinePass()(model)
    passes.TopologicalSortPass()(model)
    passes.RemoveInitializersFromInputsPass()(model)
    model.ir_version = max(model.ir_version, 4)  # before that, weights had to be inputs
    name_everything(model)


def prepare(model: ir.Model) -> ir.Model:
    return _rewritten(
        model,
        widen_half,
        fold_constants,
        lower_einsum,
        lower_attention,
        lower_embeddings,
        lower_fused_products,
        float32_layers,
        simplify_gemm,
        fold_affine,
        fold_batchnorm,
    )


def prepare_to_run(model: ir.Model) -> ir.Model:
    """For OnnxModule. Number formats stay, and fp32 gets the folding that its variants have had."""
    return _rewritten(model, fold_constants, simplify_gemm, fold_affine, fold_batchnorm)


def _rewritten(model: ir.Model, *rewrites: Callable[[ir.Model], object]) -> ir.Model:
    flatten_and_name(model)
    lift_constants(model)
    model = raise_opset(model, PER_CHANNEL_OPSET)
    lift_constants(model)  # the conversion turns attributes into Constant nodes
    for rewrite in rewrites:
        rewrite(model)
        tidy(model)
    passes.IdentityEliminationPass()(model)
    passes.RemoveUnusedOpsetsPass()(model)
    return model


def tidy(model: ir.Model) -> None:
    """Drop what an edit has left unused, and settle any clash of names."""
    passes.RemoveUnusedNodesPass()(model)
    for graph in model.graphs():
        for name, value in list(graph.initializers.items()):
            if not value.uses() and not value.is_graph_output():
                del graph.initializers[name]
    name_everything(model)
