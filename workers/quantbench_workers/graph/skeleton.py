"""Use onnx's C++ tools on a model of any size, by leaving its weights behind."""

import onnx
import onnx_ir as ir

from quantbench.errors import Unsupported
from quantbench_workers.graph.editing import name_of
from quantbench_workers.graph.io import SMALL_TENSOR_BYTES, from_proto, stored_tensors

_OLDEST_IR_VERSIONS = {13: 7, 19: 9, 21: 10, 22: 10}  # by opset


def raise_opset(model: ir.Model, opset: int) -> ir.Model:
    """Convert a model that is older than `opset`. Operators change from one to the next."""
    current = model.opset_imports.get("", opset)
    if current < opset:
        skeleton, weights = _without_weights(model)
        try:
            converted = from_proto(onnx.version_converter.convert_version(skeleton, opset))
        except Exception as error:  # the converter's errors share no narrower base class
            raise Unsupported(
                f"It cannot be converted from opset {current} to {opset}: {error!s:.300}",
                f"Export the model with opset {opset} or newer.",
            ) from error
        _restore(converted, model, weights)
        model = converted
    model.opset_imports.setdefault("", opset)
    model.ir_version = max(model.ir_version, _OLDEST_IR_VERSIONS[opset])
    return model


def element_types(model: ir.Model) -> dict[str, ir.DataType]:
    """Infer the type of every tensor, by name. Those behind a custom operator may be missing."""
    return {name_of(value): value.dtype for value in _inferred(model) if value.dtype}


def tensor_shapes(model: ir.Model) -> dict[str, ir.Shape]:
    """Infer the shape of every tensor, by name. Those of unknown rank are missing."""
    return {name_of(value): value.shape for value in _inferred(model) if value.shape is not None}


def _inferred(model: ir.Model) -> list[ir.Value]:
    inferred = from_proto(onnx.shape_inference.infer_shapes(_without_weights(model)[0]))
    values = [out for node in inferred.graph.all_nodes() for out in node.outputs]
    for graph in inferred.graphs():
        values += [*graph.inputs, *graph.initializers.values()]
    return values


def _without_weights(model: ir.Model) -> tuple[onnx.ModelProto, dict[str, ir.TensorProtocol]]:
    skeleton, weights = model.clone(), {}
    for value, tensor in stored_tensors(skeleton):
        if value.graph is skeleton.graph and tensor.nbytes >= SMALL_TENSOR_BYTES:
            weights[name_of(value)] = tensor
            del skeleton.graph.initializers[name_of(value)]
            value.const_value = None
            value.dtype, value.shape = tensor.dtype, ir.Shape(tensor.shape.numpy())
            skeleton.graph.inputs.append(value)
        elif isinstance(tensor, ir.ExternalTensor):
            value.const_value = ir.Tensor(tensor.numpy(), tensor.dtype, name=value.name)
    return ir.to_proto(skeleton), weights


def _restore(
    converted: ir.Model, original: ir.Model, weights: dict[str, ir.TensorProtocol]
) -> None:
    for value in list(converted.graph.inputs):
        if value.name in weights:
            converted.graph.inputs.remove(value)
            value.const_value = weights[value.name]
            converted.graph.register_initializer(value)
    # The converter infers shapes, and would rename the user's dynamic axes.
    for ours, theirs in zip(converted.graph.outputs, original.graph.outputs, strict=True):
        ours.shape = theirs.shape
    converted.metadata_props.update(original.metadata_props)
