"""Refuse a graph that, whatever its input, never ends or makes a constant too large to hold.

Only the main graph is judged, since a branch may never be taken. Deadlines and limits on memory
catch what depends on the input.
"""

import math
from contextlib import suppress

import onnx

from quantbench.errors import BadModel

MAX_CONSTANT_BYTES = 4 * 2**30
_NO_LIMIT = 2**62  # exporters write a `while` as a loop of 2**63 - 1 trips
_MOST_ELEMENTS = 2**20  # of a stored tensor that is followed. Weights would only be copied


def check_runnable(model: onnx.ModelProto, filename: str) -> None:
    stored = _stored_values(model.graph)
    for node in model.graph.node:
        if (node.domain, node.op_type) == ("", "Loop") and _never_ends(node, stored):
            raise BadModel(
                f"'{filename}' never ends: its Loop '{_name_of(node)}' has no limit on its trips, "
                "and its condition is always true.",
                "Give that loop a trip count or a condition, and export it again.",
            )
    for value in _computed_constants(model):
        tensor = value.type.tensor_type
        shape = [axis.dim_value for axis in tensor.shape.dim]
        size = math.prod(shape) * _bytes_of_one(tensor.elem_type)
        if size > MAX_CONSTANT_BYTES:
            raise BadModel(
                f"'{filename}' makes the constant '{value.name:.100}' of the shape {shape}, which "
                f"takes {size / 2**30:,.1f} GiB. The limit is {MAX_CONSTANT_BYTES // 2**30}.",
                "If that is a mask or a table, export it for a shorter length.",
            )


def _never_ends(loop: onnx.NodeProto, stored: dict[str, float]) -> bool:
    trips, condition = [*loop.input, "", ""][:2]
    body = next((each.g for each in loop.attribute if each.name == "body"), None)
    if body is None or len(body.input) < 2 or not body.output:
        return False  # the runtime will say what is wrong with it
    if (trips and stored.get(trips, 0) < _NO_LIMIT) or (condition and not stored.get(condition)):
        return False
    within = _stored_values(body, stored | {body.input[1].name: True})
    return bool(within.get(body.output[0].name))


def _stored_values(
    graph: onnx.GraphProto, given: dict[str, float] | None = None
) -> dict[str, float]:
    """The tensors that are one whole number or truth value, whatever the input."""
    tensors = {each.name: each for each in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute:
            tensors |= dict.fromkeys(node.output, node.attribute[0].t)
    values = dict(given or {})
    for name, tensor in tensors.items():
        is_whole = tensor.data_type in (onnx.TensorProto.BOOL, onnx.TensorProto.INT64)
        if is_whole and math.prod(tensor.dims) == 1 and not tensor.external_data:
            with suppress(ValueError):  # its data does not fit its shape
                values[name] = onnx.numpy_helper.to_array(tensor).item()
    for node in graph.node:
        if node.op_type == "Identity" and node.input and node.input[0] in values:
            values |= dict.fromkeys(node.output, values[node.input[0]])
    return values


def _computed_constants(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """The shapes of all that follows from small stored tensors alone. Nothing is computed."""
    small = [each for each in model.graph.initializer if _is_small(each)]
    known, nodes = {"", *(each.name for each in small)}, []
    for node in model.graph.node:
        is_plain = all(_is_small(x.t) and not x.HasField("g") for x in node.attribute)
        if is_plain and not node.domain and known.issuperset(node.input):
            known.update(node.output)
            nodes.append(node)
    used = {name for node in nodes for name in node.input}
    graph = onnx.helper.make_graph(nodes, "constants", [], [], [x for x in small if x.name in used])
    part = onnx.helper.make_model(graph, opset_imports=model.opset_import)
    try:
        return list(onnx.shape_inference.infer_shapes(part, data_prop=True).graph.value_info)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return []  # a runtime may load it all the same


def _is_small(tensor: onnx.TensorProto) -> bool:
    return math.prod(tensor.dims) <= _MOST_ELEMENTS and not tensor.external_data


def _bytes_of_one(element_type: int) -> int:
    is_known = element_type in onnx.helper.get_all_tensor_dtypes()
    return onnx.helper.tensor_dtype_to_np_dtype(element_type).itemsize if is_known else 0


def _name_of(node: onnx.NodeProto) -> str:
    return (node.name or next(iter(node.output), ""))[:100]
