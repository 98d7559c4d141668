"""A model of any size, with random weights."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def conv_chain(layers: int, channels: int, side: int) -> onnx.ModelProto:
    rng, nodes, weights, last = np.random.default_rng(0), [], [], "image"
    for number in range(layers):
        kernel = rng.normal(0, (2 / 9 / channels) ** 0.5, (channels, channels, 3, 3))
        weights.append(numpy_helper.from_array(kernel.astype(np.float32), f"w{number}"))
        name = f"conv{number}"
        nodes.append(helper.make_node("Conv", [last, f"w{number}"], [name], name, pads=[1] * 4))
        nodes.append(helper.make_node("Relu", [name], [last := f"relu{number}"]))
    shape = "batch", channels, side, side
    ends = ([helper.make_tensor_value_info(x, TensorProto.FLOAT, shape)] for x in ("image", last))
    graph = helper.make_graph(nodes, "chain", *ends, weights)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
