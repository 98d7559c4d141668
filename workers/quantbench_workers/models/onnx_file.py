"""Check an ONNX file, and summarise it."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import onnx

from quantbench.errors import BadModel
from quantbench.files.onnx_files import all_nodes, all_tensors, files_of_onnx, parse_onnx
from quantbench.files.onnx_limits import check_runnable
from quantbench.schema.assets import Inspected, ModelSummary, TensorInfo
from quantbench_workers.models.outputs import endings_of, unordered_outputs


def inspect_onnx(path: Path, filename: str) -> Inspected[ModelSummary]:
    model = parse_onnx(path, filename)
    _check_connections(model.graph, filename)
    check_runnable(model, filename)
    files = files_of_onnx(model, path, filename)
    size = sum(file.stat().st_size for file in files.values())
    return Inspected[ModelSummary](
        entry=next(iter(files)), files=files, summary=_summarise(model, size)
    )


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
        operators=dict(Counter(node.op_type for node in all_nodes(model)).most_common()),
        parameters=_parameters(model),
        size_bytes=size_bytes,
        ends_in=endings_of(model.graph)[model.graph.output[0].name],
        endings=endings_of(model.graph),
        unordered=unordered_outputs(model.graph),
        classes=_class_names(model),
    )


def _class_names(model: onnx.ModelProto) -> tuple[str, ...]:
    """Ultralytics writes them into the file, as Python prints a dict."""
    written = next((each.value for each in model.metadata_props if each.key == "names"), "")
    pairs = re.findall(r"""(\d{1,6})"?: (['"])(.{0,200}?)\2[,}]""", written)
    is_whole = [int(number) for number, _, _ in pairs] == list(range(len(pairs)))
    return tuple(name for _, _, name in pairs) if is_whole else ()


def _parameters(model: onnx.ModelProto) -> int:
    """A sparse tensor counts as the dense one that it stands for, not as its values and indices."""
    attributes = [attribute for node in all_nodes(model) for attribute in node.attribute]
    graphs = [model.graph, *(attribute.g for attribute in attributes)]
    sparse = [tensor for graph in graphs for tensor in graph.sparse_initializer]
    sparse += [attribute.sparse_tensor for attribute in attributes]
    parts = [part for tensor in sparse for part in (tensor.values, tensor.indices)]
    return _elements([*all_tensors(model), *sparse]) - _elements(parts)


def _elements(tensors: Iterable[onnx.TensorProto | onnx.SparseTensorProto]) -> int:
    return sum(math.prod(tensor.dims) for tensor in tensors if tensor.dims)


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
