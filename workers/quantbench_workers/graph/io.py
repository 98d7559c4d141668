"""Load and save a model as an editable graph."""

from collections.abc import Iterator
from pathlib import Path

import onnx_ir as ir

# Protobuf stops at 2 GiB; the rest is room for the graph itself.
MOST_INLINE_BYTES = 2**31 - 2**27
SMALL_TENSOR_BYTES = 1024  # shape inference needs these, so they always stay inline


def load_model(path: Path) -> ir.Model:
    """External weights are mapped, not read, so the files must stay where they are."""
    return ir.load(path.absolute(), format="protobuf")


def save_model(model: ir.Model, path: Path, weights_name: str) -> None:
    """Write one file if protobuf allows it, and otherwise put the weights beside it."""
    if sum(tensor.nbytes for _, tensor in stored_tensors(model)) > MOST_INLINE_BYTES:
        save_with_weights_apart(model, path, weights_name)
        return
    inline = model.clone()
    for value, tensor in stored_tensors(inline):
        if isinstance(tensor, ir.ExternalTensor):
            value.const_value = ir.Tensor(tensor.numpy(), tensor.dtype, name=value.name)
    ir.save(inline, path, format="protobuf")


def save_with_weights_apart(model: ir.Model, path: Path, weights_name: str) -> None:
    ir.save(model, path, "protobuf", weights_name, size_threshold_bytes=SMALL_TENSOR_BYTES)


def stored_tensors(model: ir.Model) -> Iterator[tuple[ir.Value, ir.TensorProtocol]]:
    for graph in model.graphs():
        for value in list(graph.initializers.values()):
            if value.const_value is not None:
                yield value, value.const_value
