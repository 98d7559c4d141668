"""Where a file has its bytes, and how many of them a call has to read."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import onnx_ir as ir

from quantbench.schema.evidence import WeightBytes
from quantbench_workers.graph.io import load_model, stored_tensors

_ROTATING = ("GroupQueryAttention", "RotaryEmbedding")
_LOOKUPS = ("Gather", "GatherBlockQuantized", *_ROTATING)
_GRID = "scales and zero points"
_ROWS_COMPARED = 8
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


def count_weights(path: Path) -> int:
    """Those of its products and tables, however they are packed. A tied table counts once."""
    counts: dict[object, int] = {}
    for value, tensor in stored_tensors(load_model(path)):
        uses = list(_uses(value))
        kind, key = _kind(tensor, uses), object()
        if len(tensor.shape) < 2 or kind == _GRID or all(x.op_type in _ROTATING for x, _ in uses):
            continue
        if len(tensor.shape) == 2:
            rows = tensor.numpy() if tensor.shape[0] >= tensor.shape[1] else tensor.numpy().T  # type: ignore[operator]
            key = rows.shape, rows[:_ROWS_COMPARED].tobytes()
        bits = int(kind.removeprefix("float").partition("-")[0])
        counts[key] = tensor.nbytes * 8 // bits
    return sum(counts.values())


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
            return _GRID
        if tensor.dtype == ir.DataType.UINT8 and node.op_type in _FIRST_OF_THE_GRID:
            bits = node.attributes.get_int("bits", 4 if node.op_type == "MatMulNBits" else 8)
    return f"{bits}-bit integers" if tensor.dtype.is_integer() else f"float{bits}"
