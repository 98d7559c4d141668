"""Find the nodes that compute coordinates, angles and indices.

A feature can lose its fourth digit. A coordinate cannot: fp16 counts only to 2,048, and bf16 to
256, and what lies between two pixels is lost long before.
"""

import onnx_ir as ir

from quantbench_workers.compress.export.block_float import summed_axes
from quantbench_workers.graph.editing import input_of, operator

# By operator: the inputs that need every digit, and what they are.
_EXACT_INPUTS = {
    "GridSample": ((1,), "a sampling grid"),
    "AffineGrid": ((0,), "a sampling grid"),
    "RoiAlign": ((1,), "boxes"),
    "MaxRoiPool": ((1,), "boxes"),
    "NonMaxSuppression": ((0,), "boxes"),
    "Resize": ((1, 2), "the scales of a Resize"),
    "Range": ((0, 1, 2), "positions"),
    "OneHot": ((0, 1), "indices"),
    **dict.fromkeys(("Sin", "Cos", "Tan"), ((0,), "angles")),
    **dict.fromkeys(("Floor", "Ceil", "Round"), ((0,), "whole numbers")),
    "Mod": ((0, 1), "remainders"),
}
_MIXES_TYPES = {"Resize", "OneHot"}  # their data may be narrow while those inputs are not
_WHOLE = {"Floor", "Ceil", "Round"}
_ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Neg", "Abs", "Min", "Max", "Clip"}
_MOVING = {
    *("Concat", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Pad", "Reshape"),
    *("ScatterElements", "ScatterND", "Slice", "Split", "Squeeze", "Tile", "Transpose"),
    *("Unsqueeze", "Where"),
}
# All that a coordinate may pass through. Anything else, such as a layer or a norm, gives features.
_CARRYING = {
    *(*_ARITHMETIC, *_MOVING, *_WHOLE, "AffineGrid", "Cast", "CumSum", "Exp", "Log", "Mod", "Pow"),
    *("Reciprocal", "ReduceMean", "ReduceSum", "Resize", "Sigmoid", "Sqrt", "Sum", "Tanh"),
}
_MOST_DIMENSIONS = 4  # of homogeneous coordinates


def needing_every_digit(model: ir.Model) -> dict[ir.Node, str]:
    """Give the reason for each node."""
    nodes = list(model.graph.all_nodes())
    found: dict[ir.Node, str] = {}  # what it handles
    makers: dict[ir.Node, str] = {}  # of those, the ones whose result is a coordinate too
    for node in nodes:
        slots, what = _exact_inputs(node)
        if slots and operator(node) not in _MIXES_TYPES:
            found[node] = what
        if operator(node) in _WHOLE:
            makers[node] = what
        pending = [input_of(node, slot) for slot in slots]
        while pending:
            maker = value.producer() if (value := pending.pop()) else None
            if maker is not None and maker not in makers and _carries(maker):
                makers[maker] = what
                pending += maker.inputs
    # Such as the fraction that a Floor leaves, which weighs the neighbouring pixels.
    for node in nodes:
        sources = [x.producer() for x in node.inputs if x and x.const_value is None]
        known = [makers[source] for source in sources if source in makers]
        if operator(node) in _ARITHMETIC and known and len(known) == len(sources):
            makers.setdefault(node, known[0])
    return {
        x: f"it handles {what}, which 16 bits would blur" for x, what in (makers | found).items()
    }


def _exact_inputs(node: ir.Node) -> tuple[tuple[int, ...], str]:
    if operator(node) == "Cast" and ir.DataType(node.attributes["to"].as_int()).is_integer():
        return (0,), "indices"
    return _EXACT_INPUTS.get(operator(node), ((), ""))


def _carries(node: ir.Node) -> bool:
    """A product does if it is no learned layer, but an affine map or positions × frequencies."""
    if operator(node) == "Einsum":
        return all(x and x.const_value is None for x in node.inputs) or _is_outer(node)
    if operator(node) not in ("MatMul", "Gemm"):
        return operator(node) in _CARRYING
    lengths = [
        value.const_value.shape.numpy()[axis if len(value.const_value.shape) > 1 else 0]
        for value, axis in zip(node.inputs, summed_axes(node), strict=False)
        if value and value.const_value is not None
    ]
    return all(length <= _MOST_DIMENSIONS for length in lengths)


def _is_outer(einsum: ir.Node) -> bool:
    operands, arrow, result = einsum.attributes["equation"].as_string().partition("->")
    return bool(arrow) and all(letter in result for letter in operands if letter.isalpha())
