"""All the fusions of a graph that is only run, and not trained."""

from functools import cache, partial

import onnx_ir as ir
import torch

from quantbench_workers.graph.editing import operator
from quantbench_workers.runtimes.torch.onnx_module.calls import Fusion
from quantbench_workers.runtimes.torch.onnx_module.fusions.activations import activation_ending_in
from quantbench_workers.runtimes.torch.onnx_module.fusions.attention import attention_ending_in
from quantbench_workers.runtimes.torch.onnx_module.fusions.layer_norm import layer_norm_ending_in
from quantbench_workers.runtimes.torch.onnx_module.fusions.linear import LinearKernels
from quantbench_workers.runtimes.torch.onnx_module.fusions.linear_layers import linear_layer
from quantbench_workers.runtimes.torch.onnx_module.fusions.matching import is_stored, stored
from quantbench_workers.runtimes.torch.onnx_module.quantizers import dynamic_quantize

_PATTERNS = (activation_ending_in, attention_ending_in, layer_norm_ending_in)


def find_fusions(model: ir.Model, kernels: LinearKernels, device: str) -> dict[ir.Node, Fusion]:
    """By the last node of each."""
    fusions = {}
    for node in model.graph:
        if (layer := linear_layer(node)) and (fusion := kernels.fusion_for(layer)):
            fusions[layer.last] = fusion
        elif operator(node) == "DequantizeLinear" and is_stored(node.outputs[0]):
            fusions[node] = _widened_once(node, device)
        elif operator(node) == "DynamicQuantizeLinear" and _serves_only_products(node):
            signed = partial(dynamic_quantize, dtype=torch.int8)  # as torch multiplies them
            fusions[node] = Fusion(node, list(filter(None, node.inputs)), signed)
        elif fusion := next(filter(None, (pattern(node) for pattern in _PATTERNS)), None):
            fusions[node] = fusion
    return fusions


def _serves_only_products(quantizer: ir.Node) -> bool:
    """These take the zero point from the codes, so the type of the two is free."""
    codes, _, zero = quantizer.outputs
    readers = {*codes.consumers(), *zero.consumers()}
    return not (codes.is_graph_output() or zero.is_graph_output()) and all(
        operator(each) in ("MatMulInteger", "ConvInteger") and each.inputs[:3:2] == (codes, zero)
        for each in readers
    )


def _widened_once(node: ir.Node, device: str) -> Fusion:
    """At the first call, so never for a layer whose kernel takes the weight as it is stored."""
    return Fusion(node, [], cache(lambda: stored(node.outputs[0]).to(device)))
