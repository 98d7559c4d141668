"""Cut a network into the parts that are fine-tuned one at a time."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from quantbench_workers.graph.editing import name_of, operator
from quantbench_workers.graph.layers import Layer, find_layers
from quantbench_workers.graph.pieces import reads_of

_MOST_LAYERS = 8  # a long skip, as in a U-Net, would otherwise make one block of everything
_ONLY_SIZES = ("Shape", "Size")
# After these, too little is left of each sample to learn from.
_SUMMARIES = (
    *("ArgMax", "ArgMin", "Cast", "Equal", "Greater", "GreaterOrEqual", "Less", "Round", "Softmax"),
    *("Gather", "GlobalAveragePool", "GlobalMaxPool", "ReduceMax", "ReduceMean", "Slice"),
)


@dataclass(frozen=True)
class Block:
    layers: tuple[Layer, ...]
    outputs: tuple[str, ...]  # all that the rest of the network sees of those layers


def find_blocks(
    model: ir.Model, layers: Sequence[Layer], barriers: Collection[str], *, single: bool
) -> Iterator[Block]:
    """A block ends where the network is narrowest, such as after a residual sum.

    It also ends before any node named in `barriers`, and with `single` after each layer.
    """
    nodes = list(model.graph)
    place = {node: index for index, node in enumerate(nodes)}
    last_use = {value: index for index, node in enumerate(nodes) for value in reads_of(node)}
    last_use |= dict.fromkeys(model.graph.outputs, len(nodes))
    widths = list(map(len, _alive(nodes, {x.node for x in find_layers(model)}, last_use)))
    starts = [place[layer.node] for layer in layers]
    members: list[Layer] = []
    width_at_start = 1
    for layer, start, following in zip(layers, starts, [*starts[1:], len(nodes)], strict=True):
        members.append(layer)
        stop = next(
            (i for i in range(start + 1, following) if nodes[i].name in barriers), following
        )
        end = _narrowest(nodes, widths, range(start, stop))
        forced = single or stop < following or following == len(nodes)
        if forced or widths[end] <= width_at_start or len(members) == _MOST_LAYERS:
            first = place[members[0].node]
            own = {each.node for each in members}
            *_, outputs = _alive(nodes[first : end + 1], own, last_use, first)
            yield Block(tuple(members), tuple(map(name_of, outputs)))
            members, width_at_start = [], 1 if stop < following else widths[end]


def _alive(
    nodes: Sequence[ir.Node], sources: set[ir.Node], last_use: dict[ir.Value, int], first: int = 0
) -> Iterator[list[ir.Value]]:
    """After each node: the tensors that depend on the sources and are still to be read."""
    alive: list[ir.Value] = []
    for index, node in enumerate(nodes, first):
        depends = operator(node) not in _ONLY_SIZES and not set(alive).isdisjoint(reads_of(node))
        made = node.outputs if depends or node in sources else ()
        alive = [value for value in (*alive, *made) if last_use.get(value, 0) > index]
        yield alive


def _narrowest(nodes: Sequence[ir.Node], widths: Sequence[int], candidates: range) -> int:
    """The last node of the narrowest place, so that a layer takes its activation along."""
    least = min(widths[index] for index in candidates)
    end = next(index for index in candidates if widths[index] == least)
    for index in range(end + 1, candidates.stop):
        if operator(nodes[index]) in _SUMMARIES:
            break
        end = index if widths[index] == least else end
    return end
