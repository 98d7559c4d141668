"""Fold a BatchNormalization into the layer before it."""

import numpy as np
import onnx_ir as ir

from quantbench_workers.graph.editing import constant, hand_over, only_reader, operator, remove
from quantbench_workers.graph.layers import Layer, find_layers


def fold_batchnorm(model: ir.Model) -> None:
    """It stays if it is training, has computed statistics, or is not the layer's only reader."""
    for layer in find_layers(model):
        norm = only_reader(layer.output)
        if norm is None or operator(norm) != "BatchNormalization" or not _can_fold(layer, norm):
            continue
        statistics = [each for value in norm.inputs[1:] if (each := constant(value)) is not None]
        if len(statistics) < 4:
            continue
        gain, shift, mean, variance = (each.astype(np.float64) for each in statistics)
        factors = gain / np.sqrt(variance + norm.attributes.get_float("epsilon", 1e-5))
        layer.scale_outputs(factors)
        layer.shift_bias(shift - mean * factors)
        hand_over(norm.outputs[0], layer.output)
        remove(norm)


def _can_fold(layer: Layer, norm: ir.Node) -> bool:
    training = len(norm.outputs) > 1 or norm.attributes.get_int("training_mode")
    # A MatMul's channels are last, which is axis 1 only at a rank that may be unknown.
    return not training and layer.node.op_type in ("Conv", "ConvTranspose", "Gemm")
