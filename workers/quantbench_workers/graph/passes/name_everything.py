"""Give every node and tensor a name that is unique in the whole model, subgraphs included.

onnx-ir's NameFixPass keeps node names unique only within each graph, and numbers them otherwise.
Layer names are stored in histories and written in specs, so they must stay as they are.
"""

from collections import Counter
from collections.abc import Iterable

import onnx_ir as ir


def name_everything(model: ir.Model) -> None:
    """The model's inputs and outputs keep their names, and so does the first user of any other."""
    nodes = list(model.graph.all_nodes())
    _make_unique((node, node.op_type) for node in nodes)
    values = [*model.graph.inputs, *model.graph.outputs]
    for graph in model.graphs():
        values += [*graph.inputs, *graph.initializers.values()]
    # An output that is unnamed and unused is an optional one that was left out.
    values += [out for node in nodes for out in node.outputs if out.name or out.uses()]
    _make_unique((value, "tensor") for value in dict.fromkeys(values))


def _make_unique(items: Iterable[tuple[ir.Node | ir.Value, str]]) -> None:
    listed = list(items)
    taken = {item.name for item, _ in listed}
    seen: set[str | None] = {None, ""}
    numbers: Counter[str] = Counter()
    for item, fallback in listed:
        if item.name in seen:
            stem = item.name or fallback
            while (name := f"{stem}_{numbers[stem]}") in taken:
                numbers[stem] += 1
            item.name = name
            taken.add(name)
        seen.add(item.name)
