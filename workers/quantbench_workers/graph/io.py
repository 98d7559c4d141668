"""Load and save a model as an editable graph."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx import numpy_helper

from quantbench.errors import BadModel
from quantbench.files.onnx_files import all_nodes

# Protobuf stops at 2 GiB; the rest is room for the graph itself.
MOST_INLINE_BYTES = 2**31 - 2**27
SMALL_TENSOR_BYTES = 1024  # shape inference needs these, so they always stay inline
# onnx-ir has no type for maps, so that of such an output waits in the metadata, under this key.
_MAP_TYPES = "quantbench.map_types"


def load_model(path: Path) -> ir.Model:
    """External weights are mapped, not read, so the files must stay where they are."""
    proto, folder = onnx.load(path, "protobuf", load_external_data=False), path.absolute().parent
    _densify(proto, folder)
    model = from_proto(proto)
    ir.external_data.set_base_dir(model.graph, folder)
    return model


def from_proto(proto: onnx.ModelProto) -> ir.Model:
    """Maps lose their types, in `proto` too. Saving gives those of the outputs back."""
    types = {
        value.name: value.type.SerializeToString().hex()
        for value in proto.graph.output
        if _holds_map(value.type)
    }
    values = [value for function in proto.functions for value in function.value_info]
    for graph in all_graphs(proto):
        values += [*graph.input, *graph.output, *graph.value_info]
    for value in values:
        if _holds_map(value.type):
            value.ClearField("type")
    model = ir.from_proto(proto)
    if types:
        model.metadata_props[_MAP_TYPES] = json.dumps(types)
    return model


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
    _restore_map_types(model, path)


def save_with_weights_apart(model: ir.Model, path: Path, weights_name: str) -> None:
    ir.save(model, path, "protobuf", weights_name, size_threshold_bytes=SMALL_TENSOR_BYTES)
    _restore_map_types(model, path)


def stored_tensors(model: ir.Model) -> Iterator[tuple[ir.Value, ir.TensorProtocol]]:
    for graph in model.graphs():
        for value in list(graph.initializers.values()):
            if value.const_value is not None:
                yield value, value.const_value


def release_weights(model: ir.Model) -> None:
    """Unmap those that are on disk. They are mapped again when they are next read."""
    for _, tensor in stored_tensors(model):
        if isinstance(tensor, ir.ExternalTensor):
            with suppress(BufferError):  # an array still shows it
                tensor.release()


def all_graphs(proto: onnx.ModelProto) -> Iterator[onnx.GraphProto]:
    yield proto.graph
    for node in all_nodes(proto):
        for attribute in node.attribute:
            yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def _densify(proto: onnx.ModelProto, folder: Path) -> None:
    """onnx-ir has no sparse tensors, and runtimes fill in the zeros on loading anyway."""
    for graph in list(all_graphs(proto)):
        dense = {each.values.name: _dense(each, folder) for each in graph.sparse_initializer}
        graph.initializer.extend(dense.values())
        graph.ClearField("sparse_initializer")
        for value in (*graph.input, *graph.value_info):
            if tensor := dense.get(value.name):
                value.type.CopyFrom(
                    onnx.helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
                )
    for node in all_nodes(proto):
        for attribute in node.attribute:
            if node.op_type == "Constant" and attribute.name == "sparse_value":
                tensor = _dense(attribute.sparse_tensor, folder)
                attribute.CopyFrom(onnx.helper.make_attribute("value", tensor))


def _dense(sparse: onnx.SparseTensorProto, folder: Path) -> onnx.TensorProto:
    values = numpy_helper.to_array(sparse.values, str(folder))
    dense = np.full(tuple(sparse.dims), "" if values.dtype == object else 0, values.dtype)
    if values.size:
        indices = numpy_helper.to_array(sparse.indices, str(folder))
        try:  # either a place in the flat tensor for each value, or a row of coordinates
            flat = indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, dense.shape)
            dense.reshape(-1)[flat] = values
        except (IndexError, TypeError, ValueError) as error:
            raise BadModel(
                f"The indices of the sparse tensor '{sparse.values.name}' do not fit its values "
                f"and its shape, {list(dense.shape)}.",
                "Export the model again.",
            ) from error
    return numpy_helper.from_array(dense, sparse.values.name)


def _holds_map(kind: onnx.TypeProto) -> bool:
    field = kind.WhichOneof("value")
    if field in ("sequence_type", "optional_type"):
        return _holds_map(getattr(kind, field).elem_type)
    return bool(field == "map_type")


def _restore_map_types(model: ir.Model, path: Path) -> None:
    if _MAP_TYPES not in model.metadata_props:
        return
    proto, metadata = (
        onnx.load(path, "protobuf", load_external_data=False),
        {**model.metadata_props},
    )
    types = json.loads(metadata.pop(_MAP_TYPES))
    for value in proto.graph.output:
        if value.name in types:
            value.type.ParseFromString(bytes.fromhex(types[value.name]))
    onnx.helper.set_model_props(proto, metadata)
    path.write_bytes(proto.SerializeToString())
