"""Turn inner tensors into outputs of the model, so that a run shows their values."""

from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from quantbench_workers.graph.editing import graph_of, name_of, operator


def expose(model: ir.Model, names: Iterable[str]) -> dict[str, str]:
    """Give the name of the output for each float32 tensor that could be reached.

    A tensor in a branch of an If is empty whenever the other branch runs. One in the body of a
    Loop or a Scan cannot be reached.
    """
    values = ir.convenience.create_value_mapping(model.graph)
    owners = {
        attribute.value: node
        for node in model.graph.all_nodes()
        for attribute in node.attributes.values()
        if attribute.type == ir.AttributeType.GRAPH
    }
    outputs = {}
    for name in dict.fromkeys(names):
        value = values.get(name)
        while value is not None and value.graph is not model.graph:
            owner = owners[value.graph]
            value = _out_of_branch(value, owner) if operator(owner) == "If" else None
        if value is not None:
            if not value.is_graph_output():
                model.graph.outputs.append(value)
            outputs[name] = name_of(value)
    return outputs


def _out_of_branch(value: ir.Value, branching: ir.Node) -> ir.Value:
    name = f"{value.name}_out_of_{branching.name}"
    for side in ("then_branch", "else_branch"):
        branch = branching.attributes[side].as_graph()
        result = ir.Value(name=f"{name}_{side}", type=ir.TensorType(ir.DataType.FLOAT))
        if branch is value.graph:
            branch.append(ir.node("Identity", [value], outputs=[result], name=result.name))
        else:
            nothing = {"value": ir.tensor(np.zeros(0, np.float32))}
            branch.append(ir.node("Constant", [], nothing, outputs=[result], name=result.name))
        branch.outputs.append(result)
    branching.resize_outputs(len(branching.outputs) + 1)
    branching.outputs[-1].name = name
    assert branching.outputs[-1].graph is graph_of(branching)
    return branching.outputs[-1]
