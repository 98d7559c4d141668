"""Take the projection out of onnxruntime's Attention. The rest stays fused, in MultiHeadAttention.

QAttention would serve dynamic int8 alone. A MatMul can also be calibrated, pruned and cast.
"""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from quantbench_workers.graph.editing import (
    CONTRIB,
    Inserter,
    constant,
    contrib_operator,
    input_of,
    is_constant,
    name_of,
    operator,
    replace_node,
)
from quantbench_workers.graph.skeleton import tensor_shapes

_SHARED_ATTRIBUTES = ("num_heads", "scale", "mask_filter_value", "unidirectional")
_ATTENTIONS_OWN = ("do_rotary", "past_present_share_buffer")


def lower_attention(model: ir.Model) -> None:
    """It stays if it has rotary positions, a shared cache, or a mask that only it can read."""
    nodes = [
        node
        for node in model.graph.all_nodes()
        if contrib_operator(node) == "Attention" and is_constant(input_of(node, 1))
    ]
    shapes = tensor_shapes(model) if nodes else {}
    batches = [
        value.shape[0] for value in model.graph.inputs if value.shape and len(value.shape) > 1
    ]
    for node in nodes:
        mask = input_of(node, 3)
        if any(node.attributes.get_int(name) for name in _ATTENTIONS_OWN):
            continue
        if mask is None or _is_plain(mask, shapes, batches):
            _lower(node)


def _is_plain(
    mask: ir.Value, shapes: Mapping[str, ir.Shape], batches: list[int | ir.SymbolicDim]
) -> bool:
    """Whether it has a flag for each key or a length for each sample: not starts beside ends."""
    source = mask.producer()
    if operator(source) == "ReduceSum" or contrib_operator(source) == "EmbedLayerNormalization":
        return True
    shape = list(shapes.get(name_of(mask), ()))
    if len(shape) == 1:
        return shape[0] != ir.SymbolicDim(None) and shape[0] in batches
    return len(shape) in (2, 3)


def _lower(node: ir.Node) -> None:
    source, weight, bias, mask, past, score_bias = (input_of(node, slot) for slot in range(6))
    nodes, packed = Inserter(node, name_of(node)), constant(weight)
    assert packed is not None
    projected = product = nodes.add("MatMul", source, weight)
    if bias:
        projected = nodes.add("Add", product, bias)
    widths = node.attributes.get_ints("qkv_hidden_sizes") or [packed.shape[1] // 3] * 3
    parts = nodes.add_many("Split", [projected, np.array(widths, np.int64)], {"axis": 2}, 3)
    # Attention stacks the keys and values of its cache; MultiHeadAttention keeps them apart.
    cache = [nodes.add("Gather", past, np.int64(half)) for half in (0, 1)] if past else []
    caches = len(node.outputs) > 1 and bool(node.outputs[1].name)
    attended, *present = nodes.add_many(
        "MultiHeadAttention",
        [*parts, None, mask, score_bias, *cache],
        {name: each for name, each in node.attributes.items() if name in _SHARED_ATTRIBUTES},
        outputs=3 if caches else 1,
        domain=CONTRIB,
    )
    results = [attended]
    if present:
        halves = [nodes.add("Unsqueeze", each, np.zeros(1, np.int64)) for each in present]
        results.append(nodes.add("Concat", *halves, axis=0))
    replace_node(node, results, heir=product)
