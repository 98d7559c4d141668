"""Drop the small nodes that tracing leaves in a decoder. Each costs time on every token.

1. Heads that are split only to be merged again stay merged.
2. x × (1 / root) becomes x / root, which onnxruntime recognises as an RMS norm.
3. A cast to the type that a tensor has already goes.
"""

import onnx_ir as ir
from onnx_ir.passes import common as passes

from quantbench_workers.graph.editing import constant, contrib_operator, input_of, operator
from quantbench_workers.graph.passes.prepare import lift_constants, tidy
from quantbench_workers.graph.skeleton import element_types

_ON_MERGED_HEADS = {"GroupQueryAttention": (0, 1, 2), "RotaryEmbedding": (0,)}
_ROUND_TRIP = ("Reshape", "Reshape")  # the exporter has dropped the two Transposes between them
_GIVE_MERGED_HEADS = ("MatMul", "Add", "Split", "Slice", "RotaryEmbedding")


def tighten_decoder(model: ir.Model) -> None:
    lift_constants(model)
    types = element_types(model)
    for node in list(model.graph):
        source = input_of(node, 0)
        if operator(node) == "Cast" and source and not node.outputs[0].is_graph_output():
            if types.get(source.name or "") == node.attributes.get_int("to"):
                node.outputs[0].replace_all_uses_with(source)
        elif operator(node) == "Mul":
            _divide_by_the_root(node)
        for slot in _ON_MERGED_HEADS.get(contrib_operator(node), ()):
            merged = _before(node.inputs[slot], _ROUND_TRIP)
            if merged and (maker := merged.producer()) and maker.op_type in _GIVE_MERGED_HEADS:
                node.replace_input_with(slot, merged)
        attended = _before(source, _ROUND_TRIP) if operator(node) == "MatMul" else None
        if attended and contrib_operator(attended.producer()) == "GroupQueryAttention":
            node.replace_input_with(0, attended)
    passes.IdentityEliminationPass()(model)
    tidy(model)


def _before(value: ir.Value | None, operators: tuple[str, ...]) -> ir.Value | None:
    """The tensor that became this one through these operators, the last one first."""
    for name in operators:
        node = value.producer() if value else None
        value = node.inputs[0] if node and operator(node) == name else None
    return value


def _divide_by_the_root(product: ir.Node) -> None:
    inverse = factor.producer() if (factor := product.inputs[1]) else None
    if inverse is None or operator(inverse) != "Div":
        return
    one, root = constant(inverse.inputs[0]), inverse.inputs[1]
    if one is not None and one.size == 1 and one == 1 and _before(root, ("Sqrt",)):
        product.op_type = "Div"
        product.replace_input_with(1, root)
