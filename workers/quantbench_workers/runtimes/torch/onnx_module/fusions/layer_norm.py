"""Layer normalization, as exporters spell it out before opset 17."""

from functools import partial

import onnx_ir as ir
from torch import Tensor

from quantbench_workers.graph.editing import constant, input_of, operator
from quantbench_workers.runtimes.torch.onnx_module.calls import Fusion
from quantbench_workers.runtimes.torch.onnx_module.fusions.matching import (
    before_casts,
    made_by,
    scalar,
)
from quantbench_workers.runtimes.torch.onnx_module.products import layer_norm


def layer_norm_ending_in(last: ir.Node) -> Fusion | None:
    """(x - mean(x)) / sqrt(mean((x - mean(x)) ** 2) + epsilon) * gain + bias"""
    scaled = _beside_a_constant(last, "Mul") if operator(last) == "Add" else None
    divided = _beside_a_constant(scaled[0], "Div") if scaled else None
    if not (scaled and divided):
        return None
    (_, bias), (division, gain) = scaled, divided
    centring, root = _source(division.inputs[0], "Sub"), _source(division.inputs[1], "Sqrt")
    floored = _source(root.inputs[0], "Add") if root else None
    if not (centring and floored) or (epsilon := scalar(floored.inputs[1])) is None:
        return None
    x, square = centring.inputs[0], made_by(_averaged(floored.inputs[0]), "Pow")
    if x is None or square is None or _averaged(centring.inputs[1]) is not before_casts(x):
        return None
    if _source(square.inputs[0], "Sub") is not centring or scalar(square.inputs[1]) != 2:
        return None
    return Fusion(division, [x, gain, bias], partial(_normalized, epsilon))


def _normalized(epsilon: float, x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return layer_norm(x, -1, gain, bias, epsilon).to(bias.dtype)


def _source(value: ir.Value | None, made_with: str) -> ir.Node | None:
    return made_by(before_casts(value), made_with)


def _beside_a_constant(node: ir.Node, before: str) -> tuple[ir.Node, ir.Value] | None:
    for computed, other in (node.inputs, node.inputs[::-1]):
        if (source := made_by(computed, before)) and other and constant(other) is not None:
            return source, other
    return None


def _averaged(mean: ir.Value | None) -> ir.Value | None:
    """What this is the mean of, along the last axis."""
    if (node := _source(mean, "ReduceMean")) is None or not node.attributes.get_int("keepdims", 1):
        return None
    given = constant(input_of(node, 1))
    axes = node.attributes.get_ints("axes", ()) if given is None else given.tolist()
    return before_casts(node.inputs[0]) if list(axes) == [-1] else None
