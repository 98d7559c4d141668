"""Keep a decoder's cache, and its attention, in float16: CUDA has no float32 kernel for that."""

import onnx_ir as ir

from quantbench_workers.graph.editing import Inserter, contrib_operator, hand_over, input_of

_FLOAT, _HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16
_COMPUTED = (0, 1, 2, 7, 8, 10, 11)  # queries, keys, values, rotary tables, a bias and sinks


def half_cache(model: ir.Model) -> None:
    for node in [x for x in model.graph if contrib_operator(x) == "GroupQueryAttention"]:
        past = [value for value in node.inputs[3:5] if value and value.dtype == _FLOAT]
        if not (past and all(value.is_graph_input() for value in past)):
            continue
        for slot in _COMPUTED:
            if value := input_of(node, slot):
                before = Inserter(node, f"{node.name}_{slot}")
                node.replace_input_with(slot, before.add("Cast", value, to=_HALF))
        output = node.outputs[0]
        widened = Inserter(node, f"{node.name}", after=True).add("Cast", output, to=_FLOAT)
        hand_over(output, widened, keep=[widened.producer()])
        for value in (*past, *node.outputs):
            value.type = ir.TensorType(_HALF)
