"""Take the tables out of onnxruntime's EmbedLayerNormalization."""

import numpy as np
import onnx_ir as ir

from quantbench_workers.graph.editing import (
    CONTRIB,
    Inserter,
    contrib_operator,
    input_of,
    name_of,
    replace_node,
)

_DEFAULT_EPSILON = 1e-12


def lower_embeddings(model: ir.Model) -> None:
    for node in list(model.graph.all_nodes()):
        if contrib_operator(node) == "EmbedLayerNormalization":
            _lower(node)


def _lower(node: ir.Node) -> None:
    ids, segment_ids, words, positions, segments, gain, shift, mask, position_ids = (
        input_of(node, slot) for slot in range(9)
    )
    nodes = Inserter(node, name_of(node))
    tokens = looked_up = nodes.add("Gather", words, ids)
    if segment_ids and segments:
        by_segment = Inserter(node, f"{node.name}_segments").add("Gather", segments, segment_ids)
        tokens = nodes.add("Add", tokens, by_segment)
    if position_ids is None:
        length = nodes.add("Gather", nodes.add("Shape", ids), np.int64(1))
        position_ids = nodes.add("Range", np.int64(0), length, np.int64(1))
    by_position = Inserter(node, f"{node.name}_positions").add("Gather", positions, position_ids)
    epsilon = {"epsilon": node.attributes.get_float("epsilon", _DEFAULT_EPSILON)}
    # LayerNormalization would need opset 17.
    [normed] = nodes.add_many(
        "SkipLayerNormalization", [tokens, by_position, gain, shift], epsilon, 1, domain=CONTRIB
    )
    flags = mask or nodes.add("Sub", ids, ids)  # without a mask, the lengths are given as 0
    lengths = nodes.add("ReduceSum", flags, np.ones(1, np.int64), keepdims=0)
    replace_node(node, [normed, lengths, nodes.add("Add", tokens, by_position)], heir=looked_up)
