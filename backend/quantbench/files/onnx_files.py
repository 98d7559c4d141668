"""Parse an ONNX file, and find the files that hold its external weights."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import onnx
from google.protobuf.message import DecodeError

from quantbench.errors import BadModel
from quantbench.files.archives import Files
from quantbench.files.kinds import TO_SAFETENSORS, checked_kind

EXPORT = f"Bring ONNX, or a folder with config.json and safetensors. {TO_SAFETENSORS}"


def parse_onnx(path: Path, filename: str) -> onnx.ModelProto:
    checked_kind(path, filename, BadModel, EXPORT)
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


def files_of_onnx(model: onnx.ModelProto, path: Path, filename: str) -> Files:
    """The graph's own file first, under a name that none of its weights has."""
    weights = _weight_files(model, path, filename)
    return {"graph.onnx" if "model.onnx" in weights else "model.onnx": path, **weights}


def _nodes(holder: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    for node in holder.node:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from _nodes(graph)


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    yield from _nodes(model.graph)
    for function in model.functions:
        yield from _nodes(function)


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    attributes = [attribute for node in all_nodes(model) for attribute in node.attribute]
    graphs = [model.graph, *(graph for each in attributes for graph in (each.g, *each.graphs))]
    sparse = [tensor for graph in graphs for tensor in graph.sparse_initializer]
    for attribute in attributes:
        yield from (attribute.t, *attribute.tensors)
        sparse += [attribute.sparse_tensor, *attribute.sparse_tensors]
    yield from (tensor for graph in graphs for tensor in graph.initializer)
    yield from (part for tensor in sparse for part in (tensor.values, tensor.indices))


def weight_locations(model: onnx.ModelProto) -> set[str]:
    """As the file has them, unchecked."""
    external = (x for x in all_tensors(model) if x.data_location == onnx.TensorProto.EXTERNAL)
    return {entry.value for x in external for entry in x.external_data if entry.key == "location"}


def _weight_files(model: onnx.ModelProto, path: Path, filename: str) -> dict[str, Path]:
    files, folder = {}, path.parent
    for tensor in all_tensors(model):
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
