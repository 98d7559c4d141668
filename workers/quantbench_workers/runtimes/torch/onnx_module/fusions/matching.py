"""Small reads of a graph that the patterns share."""

import onnx_ir as ir
from torch import Tensor

from quantbench_workers.graph.editing import constant, is_constant, only_reader, operator
from quantbench_workers.runtimes.torch.onnx_module import quantizers
from quantbench_workers.runtimes.torch.onnx_module.calls import Call, to_torch

_ON_A_GRID = ("QuantizeLinear", "DequantizeLinear")
_FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


def made_by(value: ir.Value | None, *operators: str) -> ir.Node | None:
    source = value.producer() if value else None
    return source if operator(source) in operators else None


def before_casts(value: ir.Value | None) -> ir.Value | None:
    """A fused kernel sums in float32, whatever the file did to keep its sums from overflowing."""
    while (cast := made_by(value, "Cast")) and cast.attributes.get_int("to") in _FLOATS:
        value = cast.inputs[0]
    return value


def read_only_by(value: ir.Value, *operators: str) -> ir.Node | None:
    reader = only_reader(value)
    return (
        reader if reader and operator(reader) in operators and reader.graph is value.graph else None
    )


def other_input(node: ir.Node, value: ir.Value) -> ir.Value | None:
    return node.inputs[1] if node.inputs[0] is value else node.inputs[0]


def scalar(value: ir.Value | None) -> float | None:
    array = constant(value)
    return float(array.item()) if array is not None and array.shape in ((), (1,)) else None


def is_stored(value: ir.Value | None) -> bool:
    """Whether it is a constant, or one that has only been quantized or dequantized."""
    if (source := made_by(value, *_ON_A_GRID)) is None:
        return is_constant(value)
    return quantizers.is_covered(source) and all(map(is_stored, filter(None, source.inputs)))


def stored(value: ir.Value | None) -> Tensor:
    """What a value that `is_stored` comes to, on the host."""
    if source := made_by(value, *_ON_A_GRID):
        inputs = [stored(each) if each else None for each in source.inputs]
        result = quantizers.OPERATORS[source.op_type](Call(source), *inputs)
        assert isinstance(result, Tensor)
        return result
    array = constant(value)
    assert array is not None
    return to_torch(array)
