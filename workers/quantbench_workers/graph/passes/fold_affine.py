"""Fold a constant Add or Mul into the convolution before it.

Converters from Paddle and TensorFlow write a bias or a gain as a node of its own, which would also
keep a BatchNorm after it from being folded.
"""

import numpy as np
import onnx_ir as ir

from quantbench_workers.arrays import Array
from quantbench_workers.graph.editing import constant, hand_over, only_reader, operator, remove
from quantbench_workers.graph.layers import Layer, find_layers


def fold_affine(model: ir.Model) -> None:
    """A node stays if its constant varies along any axis but the channels, or is not finite."""
    for layer in find_layers(model):
        while (node := only_reader(layer.output)) and (
            values := _by_channel(layer, node)
        ) is not None:
            if node.op_type == "Mul":
                layer.scale_outputs(values)
            else:
                layer.shift_bias(values)
            hand_over(node.outputs[0], layer.output)
            remove(node)


def _by_channel(layer: Layer, node: ir.Node) -> Array | None:
    if layer.node.op_type not in ("Conv", "ConvTranspose") or operator(node) not in ("Add", "Mul"):
        return None
    values = constant(node.inputs[1] if node.inputs[0] is layer.output else node.inputs[0])
    rank = len(layer.shape)
    if values is None or values.ndim > rank or node.graph is not layer.node.graph:
        return None
    channels = layer.shape[0] if layer.node.op_type == "Conv" else layer.shape[1] * layer.groups
    along_axis_1 = (1,) * (rank - values.ndim) + values.shape == (1, channels, *[1] * (rank - 2))
    if not (along_axis_1 or values.size == 1) or not np.isfinite(values).all():
        return None
    return np.broadcast_to(values.ravel(), channels)
