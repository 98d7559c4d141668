"""Reduce each Gemm to a product and one bias for each output: all that integer kernels take."""

import numpy as np
import onnx_ir as ir

from quantbench_workers.graph.editing import (
    Inserter,
    constant,
    hand_over,
    input_of,
    operator,
    set_constant,
)


def simplify_gemm(model: ir.Model) -> None:
    for node in list(model.graph.all_nodes()):
        weight = constant(node.inputs[1]) if operator(node) == "Gemm" else None
        if weight is None or weight.dtype != np.float32:
            continue
        alpha, beta = (np.float32(node.attributes.get_float(f, 1.0)) for f in ("alpha", "beta"))
        if alpha != 1:
            set_constant(node, 1, weight * alpha)
        if node.attributes.get_int("transA", 0):
            node.replace_input_with(
                0, Inserter(node, f"{node.name}").add("Transpose", node.inputs[0])
            )
        _simplify_bias(node, beta, weight.shape[0 if node.attributes.get_int("transB", 0) else 1])
        for name in ("alpha", "beta", "transA"):
            node.attributes.pop(name, None)


def _simplify_bias(node: ir.Node, beta: np.float32, outputs: int) -> None:
    addend = input_of(node, 2)
    if addend is None:
        return
    bias = constant(addend)
    if bias is not None and bias.shape[:-1] in ((), (1,)):
        if beta != 1 or bias.shape != (outputs,):
            set_constant(node, 2, np.broadcast_to(bias.ravel() * beta, outputs))
        return
    node.resize_inputs(2)
    after = Inserter(node, f"{node.name}", after=True)
    total = after.add(
        "Add", node.outputs[0], addend if beta == 1 else after.add("Mul", addend, beta)
    )
    hand_over(node.outputs[0], total, keep=[total.producer()])
