"""Layers: nodes with a constant float32 weight, seen alike whatever their operator."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from fnmatch import fnmatchcase

import numpy as np
import onnx_ir as ir

from quantbench.errors import BadSpec, suggest
from quantbench_workers.arrays import Array
from quantbench_workers.graph.editing import (
    constant,
    input_of,
    name_of,
    only_reader,
    operator,
    set_constant,
)

_RECURRENT = ("LSTM", "GRU", "RNN")
WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul", *_RECURRENT)
# A smaller table saves nothing, and is more likely to hold anchors or positions than embeddings.
SMALLEST_TABLE_SIDE = 16


class Kind(Enum):
    CONVOLUTION = auto()
    MATRIX = auto()  # Gemm, or MatMul with a 2-D weight on the right
    OTHER_PRODUCT = auto()  # ConvTranspose, and MatMul with any other weight
    RECURRENT = auto()
    TABLE = auto()  # an embedding, read by Gather


@dataclass(frozen=True)
class Layer:
    """A live view: it reads and edits its node."""

    node: ir.Node
    kind: Kind
    slot: int  # which input is the weight
    channel_axis: int | None  # the weight's axis of output channels, if it has one
    model: ir.Model = field(compare=False, repr=False)

    @property
    def name(self) -> str:
        suffix = ("/W", "/R")[self.slot - 1] if self.kind is Kind.RECURRENT else ""
        return name_of(self.node) + suffix

    @property
    def is_linear(self) -> bool:
        """Whether each output is one row of `rows()` times a patch of the input, plus a bias."""
        return self.kind in (Kind.CONVOLUTION, Kind.MATRIX)

    @property
    def input_slot(self) -> int:
        return 1 if self.slot == 0 else 0

    @property
    def input(self) -> ir.Value:
        return self._operand(self.input_slot)

    @property
    def output(self) -> ir.Value:
        """The result, with the bias added."""
        site = self.bias_site
        return (site[0] if site else self.node).outputs[0]

    @property
    def weight(self) -> ir.Value:
        return self._operand(self.slot)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._tensor.shape.numpy())

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def groups(self) -> int:
        return self.node.attributes.get_int("group", 1)

    @property
    def kernel_area(self) -> int:
        return math.prod(self.shape[2:])

    @property
    def row_length(self) -> int:
        return self.size // (1 if self.channel_axis is None else self.shape[self.channel_axis])

    def rows(self) -> Array:
        """The weight with one row for each output channel."""
        weight = self._tensor.numpy()
        if self.channel_axis is not None:
            weight = np.moveaxis(weight, self.channel_axis, 0)
        return weight.reshape(-1, self.row_length)

    def from_rows(self, rows: Array) -> Array:
        """The inverse of `rows`."""
        if (axis := self.channel_axis) is None:
            return rows.reshape(self.shape)
        others = self.shape[:axis] + self.shape[axis + 1 :]
        return np.moveaxis(rows.reshape(-1, *others), 0, axis)

    def set_rows(self, rows: Array) -> None:
        set_constant(self.node, self.slot, self.from_rows(rows.astype(np.float32, copy=False)))

    @property
    def bias_site(self) -> tuple[ir.Node, int] | None:
        """The input that holds the bias, or could. A MatMul has one only in an Add after it."""
        if self.node.op_type in ("Conv", "ConvTranspose", "Gemm"):
            return self.node, 2
        add = only_reader(self.node.outputs[0]) if self.kind is Kind.MATRIX else None
        if add is not None and operator(add) == "Add":
            for index, value in enumerate(add.inputs):
                if value and value.const_value and value.const_value.shape == (self.shape[1],):
                    return add, index
        return None

    @property
    def bias(self) -> Array | None:
        return constant(input_of(*self.bias_site)) if self.bias_site else None

    def shift_bias(self, shift: Array) -> None:
        if site := self.bias_site:
            bias = self.bias
            set_constant(*site, (shift if bias is None else bias + shift).astype(np.float32))

    def scale_outputs(self, factors: Array) -> None:
        """Multiply each output channel, bias included."""
        if self.node.op_type == "ConvTranspose":  # [inputs, outputs of one group, …]
            grouped = self._tensor.numpy().reshape(self.groups, -1, self.shape[1], self.kernel_area)
            scaled = grouped * factors.reshape(self.groups, 1, -1, 1)
            set_constant(self.node, self.slot, scaled.reshape(self.shape).astype(np.float32))
        else:
            self.set_rows(self.rows() * factors[:, None].astype(np.float32))
        if (bias := self.bias) is not None and self.bias_site:
            set_constant(*self.bias_site, (bias * factors).astype(np.float32))

    def by_input_channel(self) -> Array:
        """A linear layer's weight as [groups, outputs, inputs, kernel positions]."""
        inputs = self.row_length // self.kernel_area
        return self.rows().reshape(self.groups, -1, inputs, self.kernel_area)

    def scale_inputs(self, factors: Array) -> None:
        scaled = self.by_input_channel() * factors.reshape(self.groups, 1, -1, 1).astype(np.float32)
        self.set_rows(scaled.reshape(-1, self.row_length))

    @property
    def _tensor(self) -> ir.TensorProtocol:
        assert self.weight.const_value is not None
        return self.weight.const_value

    def _operand(self, slot: int) -> ir.Value:
        value = self.node.inputs[slot]
        assert value is not None
        return value


def find_layers(model: ir.Model) -> list[Layer]:
    """In the order in which they run, those in subgraphs included."""
    return [layer for node in model.graph.all_nodes() for layer in _layers_of(node, model)]


def is_table(node: ir.Node) -> bool:
    """Whether it looks up the rows of an embedding, of any type."""
    table = input_of(node, 0) if operator(node) == "Gather" else None
    if table is None or table.const_value is None or node.attributes.get_int("axis"):
        return False
    shape = table.const_value.shape.numpy()
    return len(shape) == 2 and min(shape) >= SMALLEST_TABLE_SIDE


def excluded(names: Iterable[str], patterns: Iterable[str], among: Iterable[str] = ()) -> set[str]:
    """Match layers by name, by wildcard, or by whole parts of a name: 'fc' matches '/fc/Gemm'.

    A pattern that matches no layer may match `among` other names.
    """
    names, others, matched = list(names), list(among), set()
    for pattern in patterns:
        if not (found := _matching(pattern, names) or _matching(pattern, others)):
            raise BadSpec(f"No layer matches the exclusion '{pattern}'.", suggest(pattern, names))
        matched |= found
    return matched


def _matching(pattern: str, names: list[str]) -> set[str]:
    if pattern in names:  # so that 'conv1' does not also take 'layer2.conv1'
        return {pattern}
    part = f"/{pattern.strip('/').replace('.', '/')}/"
    return {x for x in names if fnmatchcase(x, pattern) or part in f"/{x.replace('.', '/')}/"}


def _layers_of(node: ir.Node, model: ir.Model) -> Iterator[Layer]:
    shapes = [_weight_shape(value) for value in (*node.inputs, None, None, None)[:3]]
    first, second, third = shapes
    plain_bias = input_of(node, 2) is None or len(third) == 1
    match operator(node):
        case "Conv" if second and plain_bias:
            yield Layer(node, Kind.CONVOLUTION, 1, 0, model)
        case "ConvTranspose" if second and plain_bias:
            yield Layer(node, Kind.OTHER_PRODUCT, 1, 1, model)
        case "Gemm" if second and plain_bias:
            axis = 0 if node.attributes.get_int("transB", 0) else 1
            yield Layer(node, Kind.MATRIX, 1, axis, model)
        case "MatMul" if len(second) == 2:
            yield Layer(node, Kind.MATRIX, 1, 1, model)
        case "MatMul" if first or second:
            yield Layer(node, Kind.OTHER_PRODUCT, 1 if second else 0, None, model)
        case "LSTM" | "GRU" | "RNN":
            yield from (Layer(node, Kind.RECURRENT, x, 1, model) for x in (1, 2) if shapes[x])
        case "Gather" if first and is_table(node):
            yield Layer(node, Kind.TABLE, 0, 0, model)


def _weight_shape(value: ir.Value | None) -> tuple[int, ...]:
    """The shape of a float32 constant, and () for anything else."""
    tensor = value.const_value if value else None
    usable = tensor is not None and tensor.dtype == ir.DataType.FLOAT and tensor.size
    return tuple(tensor.shape.numpy()) if tensor is not None and usable else ()
