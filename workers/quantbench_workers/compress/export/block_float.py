"""BFP16, as AMD's NPUs define it, emulated with standard operators.

Eight values along the axis that is summed over share one exponent, that of the largest finite one.
Each keeps a sign and seven bits, rounded with ties to even.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from quantbench_workers.arrays import Array
from quantbench_workers.graph.editing import Inserter, constant, graph_of, name_of, set_constant

BLOCK = 8
_LARGEST_LEVEL = 127
_LEVELS_PER_POWER = 64
_SMALLEST_PEAK = np.float32(2.0**-120)  # keeps the step of an all-zero block above zero
_END = 2**31


def to_block_float(array: Array, axis: int) -> Array:
    axis = axis if array.ndim > 1 else 0
    moved = np.moveaxis(array, axis, -1)
    padded = np.pad(moved, [(0, 0)] * (moved.ndim - 1) + [(0, -moved.shape[-1] % BLOCK)])
    blocks = padded.reshape(-1, BLOCK)
    finite = np.isfinite(blocks)
    peaks = np.abs(np.where(finite, blocks, 0)).max(axis=1, keepdims=True)
    powers = np.ldexp(np.float32(0.5), np.frexp(np.maximum(peaks, _SMALLEST_PEAK))[1])
    steps = powers / _LEVELS_PER_POWER
    rounded = np.rint(blocks / steps).clip(-_LARGEST_LEVEL, _LARGEST_LEVEL) * steps
    result = np.where(finite, rounded, blocks).reshape(padded.shape)[..., : moved.shape[-1]]
    return np.moveaxis(result, -1, axis)


def round_operands(products: Sequence[ir.Node]) -> None:
    rounded: dict[tuple[ir.Value, int, ir.Graph], ir.Value] = {}
    for node in products:
        for slot, (value, axis) in enumerate(zip(node.inputs, summed_axes(node), strict=False)):
            if (array := constant(value)) is not None:
                set_constant(node, slot, to_block_float(array, axis))
            elif value is not None:
                if (key := (value, axis, graph_of(node))) not in rounded:
                    rounded[key] = _in_blocks(
                        Inserter(node, f"{name_of(value)}_bfp16"), value, axis
                    )
                node.replace_input_with(slot, rounded[key])


def summed_axes(node: ir.Node) -> tuple[int, int]:
    if node.op_type == "Gemm":
        return 1 - node.attributes.get_int("transA", 0), node.attributes.get_int("transB", 0)
    return {"MatMul": (-1, -2), "Conv": (1, 1), "ConvTranspose": (1, 0)}[node.op_type]


def _in_blocks(nodes: Inserter, value: ir.Value, axis: int) -> ir.Value:
    """Round a tensor whose shape, and even rank, may be known only when it runs."""
    shape = nodes.add("Shape", value)

    def size_of(start: int, end: int) -> ir.Value:
        sizes = nodes.add(
            "Concat", _ints(1), nodes.add("Slice", shape, _ints(start), _ints(end)), axis=0
        )
        return nodes.add("ReduceProd", sizes)

    def reshape(tensor: ir.Value, *sizes: ir.Value | Array) -> ir.Value:
        return nodes.add("Reshape", tensor, nodes.add("Concat", _ints(-1), *sizes, axis=0))

    following = axis + 1 or _END
    length, inner = size_of(axis, following), size_of(following, _END)
    padding = nodes.add("Mod", nodes.add("Neg", length), _ints(BLOCK))
    pads = nodes.add("Concat", _ints(0, 0, 0, 0), padding, _ints(0), axis=0)
    padded = nodes.add("Pad", reshape(value, length, inner), pads)
    rounded = _round_blocks(nodes, reshape(padded, _ints(1, BLOCK), inner))
    rounded = reshape(rounded, nodes.add("Add", length, padding), inner)
    return nodes.add("Reshape", nodes.add("Slice", rounded, _ints(0), length, _ints(1)), shape)


def _round_blocks(nodes: Inserter, blocks: ir.Value) -> ir.Value:
    """Round [block, 1, 8, inner] along its third axis."""
    add, two = nodes.add, np.float32(2)
    sizes = add("Abs", blocks)
    finite = add("Less", sizes, np.float32(np.inf))
    peak = add("MaxPool", add("Where", finite, sizes, np.float32(0)), kernel_shape=[BLOCK, 1])
    peak = add("Max", peak, _SMALLEST_PEAK)
    # A logarithm is not exact, so take the nearest power and step down if that is too large.
    exponent = add("Round", add("Div", add("Log", peak), np.log(two)))
    power = add("Pow", two, add("Min", exponent, np.float32(127)))
    power = add("Where", add("Greater", power, peak), add("Div", power, two), power)
    step = add("Div", power, np.float32(_LEVELS_PER_POWER))
    limits = np.float32(-_LARGEST_LEVEL), np.float32(_LARGEST_LEVEL)
    levels = add("Clip", add("Round", add("Div", blocks, step)), *limits)
    return add("Where", finite, add("Mul", levels, step), blocks)


def _ints(*values: int) -> Array:
    return np.array(values, np.int64)
