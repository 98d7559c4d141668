"""Make a float16 model compute in float32. Its inputs and outputs keep their types."""

import numpy as np
import onnx_ir as ir

from quantbench_workers.graph.editing import Inserter, hand_over, name_of, operator
from quantbench_workers.graph.io import stored_tensors

HALF, FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT


def widen_half(model: ir.Model) -> None:
    if not any(tensor.dtype == HALF for _, tensor in stored_tensors(model)):
        return
    graph = model.graph
    if any(x.dtype == HALF and not isinstance(x.type, ir.TensorType) for x in graph.outputs):
        return  # a sequence cannot be cast back, so `float32_layers` widens the layers alone
    half_inputs = [value for value in graph.inputs if value.dtype == HALF]
    half_outputs = [value for value in graph.outputs if value.dtype == HALF and value.producer()]
    _widen_everything(model)
    for value in half_inputs:
        value.type = ir.TensorType(HALF)
        readers = list(value.uses())
        wide = Inserter(graph[0], name_of(value)).add("Cast", value, to=FLOAT)
        for node, index in readers:
            node.replace_input_with(index, wide)
    for value in dict.fromkeys(half_outputs):
        narrow = Inserter(graph[-1], name_of(value), after=True).add("Cast", value, to=HALF)
        hand_over(value, narrow, keep=value.consumers())
        narrow.type = ir.TensorType(HALF)


def _widen_everything(model: ir.Model) -> None:
    values = [value for graph in model.graphs() for value in graph.inputs]
    for value, tensor in stored_tensors(model):
        values.append(value)
        if tensor.dtype == HALF:
            value.const_value = ir.tensor(tensor.numpy().astype(np.float32), name=value.name)
    for node in model.graph.all_nodes():
        values += node.outputs
        for name, attribute in list(node.attributes.items()):
            if attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype == HALF:
                wide = ir.tensor(attribute.value.numpy().astype(np.float32))
                node.attributes[name] = ir.AttrTensor(name, wide)
            elif (
                operator(node)
                and name in ("to", "dtype", "output_dtype")
                and attribute.value == HALF
            ):
                node.attributes[name] = ir.AttrInt64(name, FLOAT)
    for value in values:
        if value.dtype == HALF:
            value.dtype = FLOAT
