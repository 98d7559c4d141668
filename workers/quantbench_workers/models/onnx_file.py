"""Check an ONNX file, and summarise it."""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import onnx
from google.protobuf.message import DecodeError

from quantbench.errors import BadModel
from quantbench.sources import Inspected, ModelSummary, TensorInfo
from quantbench_workers.file_kinds import TO_SAFETENSORS, checked_kind

EXPORT = f"Bring ONNX, or a folder with config.json and safetensors. {TO_SAFETENSORS}"


def inspect_onnx(path: Path, filename: str) -> Inspected[ModelSummary]:
    checked_kind(path, filename, BadModel, EXPORT)
    model = _parse(path, filename)
    _check_connections(model.graph, filename)
    weights = _weight_files(model, path, filename)
    entry = "model.onnx" if "model.onnx" not in weights else "graph.onnx"
    files = {entry: path, **weights}
    size = sum(file.stat().st_size for file in files.values())
    return Inspected[ModelSummary](entry=entry, files=files, summary=_summarise(model, size))


def _parse(path: Path, filename: str) -> onnx.ModelProto:
    if path.stat().st_size >= 2**31:
        raise BadModel(
            f"'{filename}' is over 2 GiB, which no ONNX file can be.",
            "Save it with its weights as external data.",
        )
    content = path.read_bytes()
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(content)
    except DecodeError:
        model = onnx.ModelProto()
    if model.graph.output and model.opset_import:
        return model
    if content.startswith(b"\x08"):  # the field that every ONNX file starts with
        raise BadModel(
            f"'{filename}' starts like an ONNX model, but is truncated or damaged.",
            f"Export or download it again; this copy has {len(content):,} bytes.",
        )
    raise BadModel(f"'{filename}' is not an ONNX model.", EXPORT)


def _check_connections(graph: onnx.GraphProto, filename: str) -> None:
    # onnx.checker would also refuse many files that every runtime loads.
    known = {"", *(value.name for value in graph.input), *_weight_names(graph)}
    known.update(name for node in graph.node for name in node.output)
    needed = [name for node in graph.node for name in node.input]
    for name in [*needed, *(output.name for output in graph.output)]:
        if name not in known:
            raise BadModel(
                f"'{filename}' uses the tensor '{name}', which nothing in it produces.",
                "Export it again.",
            )


def _weight_names(graph: onnx.GraphProto) -> set[str]:
    sparse = (tensor.values for tensor in graph.sparse_initializer)
    return {tensor.name for tensor in (*graph.initializer, *sparse)}


def _nodes(holder: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    for node in holder.node:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from _nodes(graph)


def _all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    yield from _nodes(model.graph)
    for function in model.functions:
        yield from _nodes(function)


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    attributes = [attribute for node in _all_nodes(model) for attribute in node.attribute]
    graphs = [model.graph, *(graph for each in attributes for graph in (each.g, *each.graphs))]
    sparse = [tensor for graph in graphs for tensor in graph.sparse_initializer]
    for attribute in attributes:
        yield from (attribute.t, *attribute.tensors)
        sparse += [attribute.sparse_tensor, *attribute.sparse_tensors]
    yield from (tensor for graph in graphs for tensor in graph.initializer)
    yield from (part for tensor in sparse for part in (tensor.values, tensor.indices))


def _weight_files(model: onnx.ModelProto, path: Path, filename: str) -> dict[str, Path]:
    files, folder = {}, path.parent
    for tensor in _tensors(model):
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            continue
        where = {entry.key: entry.value for entry in tensor.external_data}
        location = PurePosixPath(where.get("location", ""))
        # In a download cache every file is a link, the model's own included.
        is_linked_out = not (
            path.is_symlink() or (folder / location).resolve().is_relative_to(folder.resolve())
        )
        if location.is_absolute() or ".." in location.parts or is_linked_out:
            raise BadModel(
                f"'{filename}' keeps weights in '{location}', outside its own folder.",
                "Save it again with its weights beside it.",
            )
        if not (folder / location).is_file():
            raise BadModel(
                f"'{filename}' keeps its weights in '{location}', which is missing.",
                "Put that file beside the model; to upload them, zip the two together.",
            )
        end = int(where.get("offset", 0)) + int(where.get("length", 0))
        if (folder / location).stat().st_size < end:
            raise BadModel(f"The weights file '{location}' is truncated.", "Copy it again.")
        files[str(location)] = folder / location
    return files


def _summarise(model: onnx.ModelProto, size_bytes: int) -> ModelSummary:
    # Old files list their weights among the inputs.
    weights = _weight_names(model.graph)
    inputs = [value for value in model.graph.input if value.name not in weights]
    if not inputs:
        raise BadModel("The model takes no inputs.", "Export it with its inputs as inputs.")
    for value in inputs:
        if not value.type.HasField("tensor_type"):
            raise BadModel(
                f"The model's input '{value.name}' is not a tensor.",
                "Export it with plain tensors as inputs, not sequences or maps.",
            )
    opsets = [each.version for each in model.opset_import if each.domain in ("", "ai.onnx")]
    return ModelSummary(
        inputs=tuple(map(_describe, inputs)),
        outputs=tuple(map(_describe, model.graph.output)),
        opset=max(opsets, default=0),
        operators=dict(Counter(node.op_type for node in _all_nodes(model)).most_common()),
        parameters=sum(math.prod(tensor.dims) for tensor in _tensors(model) if tensor.dims),
        size_bytes=size_bytes,
        ends_in=_last_operator(model.graph),
    )


def _last_operator(graph: onnx.GraphProto) -> str:
    """Of those that lead to the first output, the last that changes its values."""
    wanted = graph.output[0].name
    for node in reversed(graph.node):
        if wanted in node.output:
            if node.op_type not in (
                "Cast",
                "Flatten",
                "Identity",
                "Reshape",
                "Squeeze",
                "Unsqueeze",
            ):
                return str(node.op_type)
            wanted = node.input[0]
    return ""


def _describe(value: onnx.ValueInfoProto) -> TensorInfo:
    tensor = value.type.tensor_type
    if not tensor.elem_type:
        return TensorInfo(name=value.name, dtype="other", shape=None)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    axes = (
        each.dim_value if each.dim_value > 0 else each.dim_param or None
        for each in tensor.shape.dim
    )
    return TensorInfo(
        name=value.name,
        dtype="str" if dtype == "object" else dtype,
        shape=tuple(axes) if tensor.HasField("shape") else None,
    )
