"""Where a file has its bytes, and how many of them a call has to read."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import onnx_ir as ir

from quantbench.schema.evidence import WeightBytes
from quantbench_workers.graph.io import load_model, stored_tensors

_LOOKUPS = ("Gather", "GatherBlockQuantized", "GroupQueryAttention", "RotaryEmbedding")
_PASSING_ON = ("Cast", "Reshape", "Transpose", "Identity")
_FIRST_OF_THE_GRID = {"MatMulNBits": 2, "DequantizeLinear": 1, "GatherBlockQuantized": 2}


def weight_bytes(path: Path) -> WeightBytes:
    sizes, read = Counter[str](), 0
    for value, tensor in stored_tensors(load_model(path)):
        uses = list(_uses(value))
        sizes[_kind(tensor, uses)] += tensor.nbytes
        if not all(node.op_type in _LOOKUPS for node, _ in uses):
            read += tensor.nbytes
    return WeightBytes(by_type=dict(sizes.most_common()), read_each_step=read)


def _uses(value: ir.Value) -> Iterator[tuple[ir.Node, int]]:
    for node, slot in value.uses():
        if node.op_type in _PASSING_ON and slot == 0:
            yield from _uses(node.outputs[0])
        else:
            yield node, slot


def _kind(tensor: ir.TensorProtocol, uses: list[tuple[ir.Node, int]]) -> str:
    bits = tensor.dtype.bitwidth
    for node, slot in uses:
        if slot >= _FIRST_OF_THE_GRID.get(node.op_type, slot + 1):
            return "scales and zero points"
        if tensor.dtype == ir.DataType.UINT8 and node.op_type in _FIRST_OF_THE_GRID:
            bits = node.attributes.get_int("bits", 4 if node.op_type == "MatMulNBits" else 8)
    return f"{bits}-bit integers" if tensor.dtype.is_integer() else f"float{bits}"
