"""Cut a run of nodes out of a graph, as a model of its own.

onnx-ir's `extract` must be told the inputs, which here are what has to be found.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

import onnx_ir as ir

from quantbench_workers.arrays import Array
from quantbench_workers.graph.editing import is_constant, name_of


def reads_of(node: ir.Node) -> list[ir.Value]:
    """Its inputs, and what its subgraphs take from outside."""
    inner = [
        each
        for attribute in node.attributes.values()
        if attribute.type == ir.AttributeType.GRAPH
        for each in attribute.as_graph().all_nodes()
    ]
    captured = [value for each in inner for value in each.inputs if value]
    own = [value for value in node.inputs if value]
    return list(dict.fromkeys(own + [each for each in captured if each.graph is node.graph]))


def inputs_of(nodes: Sequence[ir.Node]) -> list[ir.Value]:
    """What must be fed to these nodes."""
    made = {value for node in nodes for value in node.outputs}
    read = dict.fromkeys(value for node in nodes for value in reads_of(node))
    return [value for value in read if value not in made and not is_constant(value)]


def leading_to(names: Iterable[str], nodes: Sequence[ir.Node]) -> list[ir.Node]:
    """Those of the nodes that the named tensors need."""
    wanted, needed = set(names), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(map(name_of, node.outputs)):
            needed.append(node)
            wanted.update(map(name_of, reads_of(node)))
    return needed[::-1]


def piece_of(
    model: ir.Model, nodes: Sequence[ir.Node], outputs: Collection[str], fed: Mapping[str, Array]
) -> ir.Model:
    """`fed` shows the inputs' types, which a graph need not declare."""
    made = {name_of(value): value for node in nodes for value in node.outputs}
    read = dict.fromkeys(value for node in nodes for value in reads_of(node))
    graph = ir.GraphView(
        inputs_of(nodes),
        [made[name] for name in outputs],
        nodes=nodes,
        initializers=list(filter(is_constant, read)),
        opset_imports=model.opset_imports,
        name="piece",
    ).clone()
    for value in (each for node in graph.all_nodes() for each in node.outputs):
        value.shape = None  # it may have been noted for another batch size
    for value in graph.inputs:
        array = fed[name_of(value)]
        value.dtype = ir.DataType.STRING if array.dtype == object else ir.tensor(array).dtype
        value.shape = ir.Shape([None] * array.ndim)
    return ir.Model(graph, ir_version=model.ir_version)
