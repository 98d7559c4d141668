"""Write an Einsum with a weight as a MatMul, since no runtime has an integer Einsum."""

import math
from dataclasses import dataclass
from string import ascii_letters

import numpy as np
import onnx_ir as ir

from quantbench_workers.arrays import Array
from quantbench_workers.graph.editing import (
    Inserter,
    add_constant,
    constant,
    is_constant,
    name_of,
    operator,
    replace_node,
)
from quantbench_workers.graph.skeleton import tensor_shapes

_REST = "."  # an ellipsis, as one character


@dataclass(frozen=True)
class _Product:
    """The terms of an equation, with one label for each axis."""

    source: str
    weight: str
    result: str

    @property
    def stacked(self) -> str:
        """The axes along which each slice has a matrix of its own, such as heads."""
        return "".join(x for x in self.source if x in self.weight and x in self.result)

    @property
    def contracted(self) -> str:
        return "".join(x for x in self.source if x in self.weight and x not in self.result)

    @property
    def rows(self) -> str:
        return "".join(x for x in self.source if x not in self.weight)

    @property
    def columns(self) -> str:
        return "".join(x for x in self.result if x not in self.source)


def lower_einsum(model: ir.Model) -> None:
    """It stays if it takes a diagonal, contracts no axis, or sums an axis of one operand alone."""
    nodes = [
        node
        for node in model.graph.all_nodes()
        if operator(node) == "Einsum" and sorted(map(is_constant, node.inputs)) == [False, True]
    ]
    shapes = tensor_shapes(model) if nodes else {}
    matrices: dict[tuple[ir.Value, _Product], ir.Value] = {}  # a shared weight stays shared
    for node in nodes:
        slot = int(is_constant(node.inputs[1]))
        source, weight = node.inputs[1 - slot], node.inputs[slot]
        array = constant(weight)
        if not source or not weight or array is None or array.dtype.kind in "iub" or not array.size:
            continue
        equation = node.attributes.get_string("equation", "")
        if product := _parse(equation, slot, shapes.get(name_of(source)), array.shape):
            if (weight, product) not in matrices:
                assert isinstance(weight.graph, ir.Graph)
                name, matrix = f"{weight.name}_matrix", _as_matrix(array, product)
                matrices[weight, product] = add_constant(weight.graph, name, matrix)
            sizes = dict(zip(product.weight, array.shape, strict=True))
            _multiply(node, source, matrices[weight, product], product, sizes)


def _parse(
    equation: str, slot: int, source_shape: ir.Shape | None, weight_shape: tuple[int, ...]
) -> _Product | None:
    left, arrow, result = equation.replace(" ", "").replace("...", _REST).partition("->")
    if not arrow:
        once = sorted(x for x in left if x.isalpha() and left.count(x) == 1)
        result = _REST * (_REST in left) + "".join(once)
    if len(terms := left.split(",")) != 2:
        return None
    source, weight = terms[1 - slot], terms[slot]
    if len(weight.replace(_REST, "")) != len(weight_shape):  # its ellipsis stands for some axes
        return None
    weight = weight.replace(_REST, "")
    if _REST not in source:
        result = result.replace(_REST, "")
    elif source_shape is not None:
        spare = "".join(x for x in ascii_letters if x not in equation)
        labels = spare[: len(source_shape) - len(source) + 1]
        source, result = source.replace(_REST, labels), result.replace(_REST, labels)
    product = _Product(source, weight, result)
    if (
        any(len(set(term)) < len(term) for term in (source, weight, result))
        or not set(source) ^ set(weight) <= set(result) <= set(source + weight)
        or not product.contracted
    ):
        return None
    # Einsum stretches an axis of length 1 to fit the other operand's. MatMul would not.
    known = dict(zip(source, source_shape or (), strict=False))
    for label, size in zip(weight, weight_shape, strict=True):
        theirs = known.get(label)
        if label in product.contracted and (size == 1) != (theirs == 1):
            return None
    return product


def _as_matrix(weight: Array, product: _Product) -> Array:
    order = product.stacked + product.contracted + product.columns
    moved = weight.transpose([product.weight.index(label) for label in order])
    stacked = moved.shape[: len(product.stacked)]
    depth = math.prod(moved.shape[len(stacked) :][: len(product.contracted)])
    return moved.reshape(*stacked, depth, -1)


def _multiply(
    node: ir.Node, source: ir.Value, matrix: ir.Value, product: _Product, sizes: dict[str, int]
) -> None:
    nodes, rows = Inserter(node, name_of(node)), product.rows
    leading, filler = rows, []
    if product.stacked:  # MatMul finds the stack just before one axis of rows
        last = rows.replace(_REST, "")[-1:]
        leading, filler = rows.replace(last, "") + product.stacked + last, [] if last else [1]
    depth = math.prod(sizes[label] for label in product.contracted)
    value = _transposed(nodes, source, product.source, leading + product.contracted)
    if filler or len(product.contracted) > 1:
        value = _reshaped(nodes, value, leading, len(product.contracted), [*filler, depth])
    value = multiplied = nodes.add("MatMul", value, matrix)
    if filler or len(product.columns) != 1:
        columns = [sizes[label] for label in product.columns]
        value = _reshaped(nodes, value, leading, len(filler) + 1, columns)
    value = _transposed(nodes, value, leading + product.columns, product.result)
    replace_node(node, [value], heir=multiplied)


def _transposed(nodes: Inserter, value: ir.Value, old: str, new: str) -> ir.Value:
    if old == new:
        return value
    if _REST in old:  # Transpose must know the rank
        return nodes.add("Einsum", value, equation=f"{old}->{new}".replace(_REST, "..."))
    return nodes.add("Transpose", value, perm=[old.index(label) for label in new])


def _reshaped(nodes: Inserter, value: ir.Value, kept: str, count: int, tail: list[int]) -> ir.Value:
    """Put `tail` in place of the last `count` axes, which follow the `kept` ones."""
    if _REST not in kept:
        return nodes.add("Reshape", value, np.array([0] * len(kept) + tail, np.int64))
    bounds = np.array([[0], [-count]], np.int64)
    leading = nodes.add("Slice", nodes.add("Shape", value), *bounds)
    shape = nodes.add("Concat", leading, np.array(tail, np.int64), axis=0)
    return nodes.add("Reshape", value, shape)
