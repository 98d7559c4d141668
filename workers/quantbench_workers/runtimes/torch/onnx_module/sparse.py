"""torch's real 2:4 kernels, which exist for linear layers in 16 bits."""

from functools import partial

import onnx_ir as ir
import torch
from torch import Tensor

from quantbench_workers.graph.editing import input_of, name_of, operator
from quantbench_workers.graph.layer_index import is_two_of_four
from quantbench_workers.runtimes.torch.devices import Device
from quantbench_workers.runtimes.torch.onnx_module.calls import Call, Operator, to_torch

_MULTIPLE = 16  # of rows and of columns, by cuSPARSELt
_HALVES = ir.DataType.FLOAT16, ir.DataType.BFLOAT16


def sparse_operators(model: ir.Model, device: Device) -> dict[str, Operator]:
    """For each node that such a kernel takes: its operator, with the weight compressed."""
    operators: dict[str, Operator] = {}
    for node in model.graph if device.has_sparse_kernels() else ():
        if (weight := _eligible_weight(node)) is not None:
            rows = weight if node.attributes.get_int("transB") else weight.T
            packed = torch.sparse.to_sparse_semi_structured(rows.contiguous().to(device.type))
            operators[name_of(node)] = partial(_linear, packed)
    return operators


def _eligible_weight(node: ir.Node) -> Tensor | None:
    if operator(node) not in ("MatMul", "Gemm") or not (value := input_of(node, 1)):
        return None
    call, stored = Call(node), value.const_value
    is_plain = (call.get("alpha", 1.0), call.get("beta", 1.0), call.get("transA", 0)) == (1, 1, 0)
    if not is_plain or stored is None or stored.dtype not in _HALVES or len(stored.shape) != 2:
        return None
    fits = all(size % _MULTIPLE == 0 for size in stored.shape.numpy())
    return to_torch(stored.numpy()) if fits and is_two_of_four(node, stored) else None


def _linear(packed: Tensor, _: Call, x: Tensor, __: Tensor, bias: Tensor | None = None) -> Tensor:
    product = torch.nn.functional.linear(x.contiguous(), packed)
    return product if bias is None else product + bias
