"""GELU and SiLU, which exporters spell in many ways. They are known by the values they give."""

from functools import partial

import ml_dtypes
import onnx_ir as ir
import torch
from torch import Tensor
from torch.nn import functional

from quantbench_workers.graph.editing import constant, only_reader, operator
from quantbench_workers.runtimes.torch.onnx_module import arithmetic
from quantbench_workers.runtimes.torch.onnx_module.calls import Call, Fusion
from quantbench_workers.runtimes.torch.onnx_module.fusions.matching import made_by, scalar

# By the one operator in each that is no polynomial.
_ACTIVATIONS = {
    "Erf": partial(functional.gelu, approximate="none"),
    "Tanh": partial(functional.gelu, approximate="tanh"),
    "Sigmoid": partial(functional.silu),
}
_STEPS = ("Add", "Div", "Mul", "Pow", *_ACTIVATIONS)
_MOST_NODES = 10
_TRIED_AT = torch.linspace(-3, 3, 61, dtype=torch.float64).sinh()


def activation_ending_in(last: ir.Node) -> Fusion | None:
    if operator(last) != "Mul":
        return None
    nodes, sources = [last], _computed_inputs(last)
    while len(sources) > 1 or not (curves := [x for x in nodes if x.op_type in _ACTIVATIONS]):
        inner = (made_by(x, *_STEPS) for x in sources if set(nodes).issuperset(x.consumers()))
        if len(nodes) == _MOST_NODES or (node := next(filter(None, inner), None)) is None:
            return None
        nodes.append(node)
        sources = [*{x: None for x in sources + _computed_inputs(node) if x.producer() is not node}]
    function = _ACTIVATIONS[curves[0].op_type]
    if not sources or only_reader(curves[0].outputs[0]) is None:
        return None
    error = (_evaluated(nodes[::-1], sources[0]) - function(_TRIED_AT)).abs().max()
    return Fusion(curves[0], sources, function) if error <= _tolerance(nodes) else None


def _computed_inputs(node: ir.Node) -> list[ir.Value]:
    return [*{value: None for value in node.inputs if value and scalar(value) is None}]


def _evaluated(nodes: list[ir.Node], source: ir.Value) -> Tensor:
    values: dict[ir.Value | None, Tensor] = {source: _TRIED_AT}
    for node in nodes:
        inputs = [values[x] if x in values else torch.tensor(scalar(x)) for x in node.inputs]
        result = arithmetic.OPERATORS[node.op_type](Call(node), *inputs)
        assert isinstance(result, Tensor)
        values[node.outputs[0]] = result
    return values[nodes[-1].outputs[0]]


def _tolerance(nodes: list[ir.Node]) -> float:
    """What the rounding of its constants may do."""
    arrays = (constant(value) for node in nodes for value in node.inputs)
    narrow = (x.dtype for x in arrays if x is not None and x.itemsize == 2 and x.dtype.kind != "i")
    return max((float(ml_dtypes.finfo(dtype).eps) for dtype in narrow), default=1e-5)  # type: ignore[no-untyped-call]
