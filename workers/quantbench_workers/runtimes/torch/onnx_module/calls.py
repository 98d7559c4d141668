"""What an operator's function is given, and tensors on their way to torch and back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor

from quantbench_workers.arrays import Array

# It gets a Call and the node's inputs, with None for one that is left out.
# It raises NotImplementedError for attributes that it does not cover.
Operator = Callable[..., Tensor | Sequence[Tensor]]


@dataclass(frozen=True)
class Call:
    node: ir.Node
    kept: list[Tensor] = field(default_factory=list, compare=False)  # from one call to the next

    def get(self, name: str, default: Any = None) -> Any:
        attribute = self.node.attributes.get(name)
        return default if attribute is None else attribute.value

    def require(self, **attributes: object) -> None:
        """Refuse any but these values, which must be the defaults."""
        for name, value in attributes.items():
            if self.get(name, value) != value:
                raise NotImplementedError(f"{name}={self.get(name)}")

    def require_one_output(self) -> None:
        if any(each.uses() or each.is_graph_output() for each in self.node.outputs[1:]):
            raise NotImplementedError("further outputs")


class Fusion(NamedTuple):
    """One function in place of a run of nodes. It gives what the last of them would."""

    node: ir.Node  # the one that a profile names
    inputs: Sequence[ir.Value]
    function: Callable[..., Tensor | Sequence[Tensor]]


def to_torch(array: Array) -> Tensor:
    if array.dtype == ml_dtypes.float8_e4m3fn:
        return to_torch(array.view(np.uint8)).view(torch.float8_e4m3fn)
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    if array.dtype in (ml_dtypes.int4, ml_dtypes.uint4):
        array = array.astype(np.int8)
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))


def to_numpy(tensor: Tensor) -> Array:
    if tensor.dtype == torch.float8_e4m3fn:
        codes: Array = to_numpy(tensor.view(torch.uint8)).view(ml_dtypes.float8_e4m3fn)
        return codes
    if tensor.dtype == torch.bfloat16:
        return to_numpy(tensor.float()).astype(ml_dtypes.bfloat16)
    return tensor.detach().cpu().contiguous().numpy()


def ints(tensor: Tensor | None) -> list[int]:
    return [] if tensor is None else [int(each) for each in tensor.reshape(-1).tolist()]


def along(values: Tensor, axis: int, rank: int) -> Tensor:
    """Shape a vector so that it broadcasts along one axis."""
    return (
        values.reshape(-1, *[1] * (rank - 1 - axis % rank))
        if values.numel() > 1
        else values.reshape(())
    )


def straight_through(x: Tensor, rounded: Tensor) -> Tensor:
    """Has the value of `rounded`, and the gradient of `x`."""
    return rounded.detach() + (x - x.detach()) if x.requires_grad else rounded
