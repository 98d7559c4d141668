"""Keep a decoder's cache, and its attention, in float16: CUDA has no float32 kernel for that."""

import onnx_ir as ir

from quantbench_workers.graph.editing import (
    Inserter,
    contrib_operator,
    hand_over,
    input_of,
    only_reader,
    operator,
)
from quantbench_workers.graph.passes.prepare import tidy

_FLOAT, _HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16
_COMPUTED = (0, 1, 2, 7, 8, 10, 11)  # queries, keys, values, rotary tables, a bias and sinks


def half_cache(model: ir.Model) -> None:
    for node in [x for x in model.graph if contrib_operator(x) == "GroupQueryAttention"]:
        past = [value for value in node.inputs[3:5] if value and value.dtype != _HALF]
        if not (past and all(_uncast(value).is_graph_input() for value in past)):
            continue
        for slot, value in enumerate(past, 3):
            node.replace_input_with(slot, _uncast(value))
        for present in node.outputs[1:3]:
            if (cast := only_reader(present)) and operator(cast) == "Cast":
                hand_over(cast.outputs[0], present)
        for slot in _COMPUTED:
            if operand := input_of(node, slot):
                before = Inserter(node, f"{node.name}_{slot}")
                node.replace_input_with(slot, before.add("Cast", operand, to=_HALF))
        output = node.outputs[0]
        widened = Inserter(node, f"{node.name}", after=True).add("Cast", output, to=_FLOAT)
        hand_over(output, widened, keep=[widened.producer()])
        for value in (*map(_uncast, past), *node.outputs):
            value.type = ir.TensorType(_HALF)
    tidy(model)


def _uncast(value: ir.Value) -> ir.Value:
    """A float16 model was widened to be compressed, and would convert its whole cache each step."""
    cast = value.producer()
    return (cast.inputs[0] if cast and operator(cast) == "Cast" else None) or value
