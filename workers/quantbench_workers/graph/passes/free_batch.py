"""Let a model that was exported for one batch size take any.

Exporters write the size into the inputs, and also into Reshape, Expand and Resize nodes. Which of
a Reshape's axes holds the batch can only be guessed, so the caller must check the outputs.
"""

from typing import Literal, get_args

import numpy as np
import onnx_ir as ir

from quantbench_workers.arrays import Array
from quantbench_workers.graph.editing import (
    Inserter,
    constant,
    input_of,
    name_of,
    operator,
    set_constant,
)
from quantbench_workers.graph.passes.prepare import lift_constants, tidy

Guess = Literal["first axis", "first axis of that size"]
GUESSES: tuple[Guess, ...] = get_args(Guess)

_SHAPE_SLOTS = {"Reshape": 1, "Expand": 1, "Resize": 3}


def free_batch(model: ir.Model, size: int, guess: Guess) -> list[str]:
    """Rewrite it in place, and give the nodes that changed."""
    lift_constants(model)
    tidy(model)
    inputs = [value for value in model.graph.inputs if value.const_value is None]
    batched, changed = set(inputs), []
    for node in list(model.graph.all_nodes()):
        if batched.isdisjoint(node.inputs) or operator(node) in ("Shape", "Size"):
            continue
        if _free_shape(node, size, guess, inputs[0]) or _free_concat(
            node, size, batched, inputs[0]
        ):
            changed.append(name_of(node))
        batched.update(node.outputs)
    for value in batched:
        at_an_end = value.is_graph_input() or value.is_graph_output()
        if not at_an_end:
            value.shape = None
        elif value.shape:
            axes = ("batch" if index == 0 else axis for index, axis in enumerate(value.shape))
            value.shape = ir.Shape(list(axes))
    tidy(model)
    return changed


def _free_shape(node: ir.Node, size: int, guess: Guess, source: ir.Value) -> bool:
    slot = _SHAPE_SLOTS.get(operator(node))
    if slot is None or (shape := constant(input_of(node, slot))) is None or not shape.size:
        return False
    axis = 0 if guess == "first axis" else int(np.argmax(shape == size))
    if shape[axis] <= 0 or shape[axis] % size:
        return False
    if node.op_type == "Reshape" and -1 not in shape:
        set_constant(node, slot, np.where(np.arange(len(shape)) == axis, -1, shape))
    else:
        node.replace_input_with(slot, _following_the_batch(node, shape, axis, size, source))
    return True


def _free_concat(node: ir.Node, size: int, batched: set[ir.Value], source: ir.Value) -> bool:
    """A class token is a constant with one row, which is joined to every sample."""
    if operator(node) != "Concat" or not node.attributes.get_int("axis"):
        return False
    changed = False
    for slot, value in enumerate(node.inputs):
        if (rows := constant(value)) is not None and rows.ndim > 1 and len(rows) == size:
            shape = _following_the_batch(node, np.array(rows.shape), 0, size, source)
            expanded = Inserter(node, name_of(node)).add("Expand", rows[:1], shape)
            node.replace_input_with(slot, expanded)
            changed = True
    return changed


def _following_the_batch(
    before: ir.Node, shape: Array, axis: int, size: int, source: ir.Value
) -> ir.Value:
    """Compute `shape`, with one axis grown as the batch of `source` has grown from `size`."""
    nodes, is_axis = Inserter(before, f"{before.name}_batch"), np.arange(len(shape)) == axis
    batch = nodes.add("Gather", nodes.add("Shape", source), np.zeros(1, np.int64))
    grown = nodes.add("Mul", batch, np.where(is_axis, shape // size, 0).astype(np.int64))
    return nodes.add("Add", grown, np.where(is_axis, 0, shape).astype(np.int64))
