"""Nodes of an ONNX graph, as a torch module."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import onnx_ir as ir
import torch
from torch import Tensor

from quantbench.errors import Unsupported
from quantbench_workers.graph.editing import constant, contrib_operator, name_of, operator
from quantbench_workers.graph.pieces import inputs_of, leading_to, piece_of, reads_of
from quantbench_workers.runtimes.onnxruntime.session import Session
from quantbench_workers.runtimes.torch.onnx_module import (
    arithmetic,
    contrib,
    products,
    quantizers,
    shapes,
    spatial,
)
from quantbench_workers.runtimes.torch.onnx_module.calls import (
    Call,
    Fusion,
    Operator,
    to_numpy,
    to_torch,
)

OPERATORS = (
    arithmetic.OPERATORS
    | products.OPERATORS
    | quantizers.OPERATORS
    | shapes.OPERATORS
    | spatial.OPERATORS
)

Weights = Mapping[str, Mapping[int, Tensor]]  # by the name of a node, and the position of an input


class _Instruction(NamedTuple):
    node: ir.Node
    function: Operator | None
    call: Call
    inputs: Sequence[ir.Value | None]
    last_reader_of: set[ir.Value]
    fusion: Fusion | None = None


class OnnxModule(torch.nn.Module):
    """Runs a prepared graph, or those of its `nodes` that the `outputs` need.

    A node that it has no torch code for runs in a session from `load`. No gradient passes
    through such a node, and it is listed in `lacking`. `fusions` go by their last node.
    """

    def __init__(
        self,
        model: ir.Model,
        load: Callable[[ir.Model], Session],
        outputs: Sequence[str] | None = None,
        nodes: Sequence[ir.Node] | None = None,
        device: str = "cpu",
        fusions: Mapping[ir.Node, Fusion] | None = None,
    ) -> None:
        super().__init__()
        self._model, self._load, self._device = model, load, device
        self._outputs = list(outputs or map(name_of, model.graph.outputs))
        needed = leading_to(self._outputs, list(model.graph) if nodes is None else nodes)
        self.inputs = list(map(name_of, inputs_of(needed)))
        self.lacking: dict[str, str] = {}  # node: its operator, with what is unusual about it
        self.before_node: Callable[[str], None] = lambda _: None
        self._program = _compiled(needed, self._outputs, fusions or {})
        self._constants: dict[ir.Value, Tensor] = {}
        self._sessions: dict[ir.Node, Session] = {}

    def forward(
        self, feeds: Mapping[str, Tensor], weights: Weights | None = None
    ) -> dict[str, Tensor]:
        """`weights` stand in for the constants that the graph has in those places."""
        values = dict(feeds)
        for step in self._program:
            self.before_node(name_of((step.fusion or step).node))
            results = self._perform(step, values, (weights or {}).get(name_of(step.node), {}))
            values.update(zip(map(name_of, step.node.outputs), results, strict=False))
            for value in step.last_reader_of:
                values.pop(name_of(value), None)
        return {name: values[name] for name in self._outputs if name in values}

    def _perform(
        self, step: _Instruction, values: Mapping[str, Tensor], own: Mapping[int, Tensor]
    ) -> Sequence[Tensor]:
        if step.fusion:
            results = step.fusion.function(*(self._read(value, values) for value in step.inputs))
            return [results] if isinstance(results, Tensor) else results
        node, unusual = step.node, ""
        if step.function and node not in self._sessions:
            inputs = [
                own[slot] if slot in own else self._read(value, values)
                for slot, value in enumerate(step.inputs)
            ]
            try:
                results = step.function(step.call, *inputs)
            except NotImplementedError as error:
                unusual = f" with {error}"
            else:
                return [results] if isinstance(results, Tensor) else results
        self.lacking.setdefault(name_of(node), node.op_type + unusual)
        return self._in_onnxruntime([*{step.call.node: None, node: None}], values)

    def _in_onnxruntime(self, nodes: list[ir.Node], values: Mapping[str, Tensor]) -> list[Tensor]:
        last = nodes[-1]
        feeds = {name_of(each): to_numpy(values[name_of(each)]) for each in inputs_of(nodes)}
        names = [name for name in map(name_of, last.outputs) if name]
        if last not in self._sessions:
            self._sessions[last] = self._load(piece_of(self._model, nodes, names, feeds))
        results = self._sessions[last].run(feeds)
        if len(results) < len(names) or any(each.dtype == object for each in results.values()):
            raise Unsupported(f"torch cannot hold what {last.op_type} ({last.name}) gives.")
        nothing = torch.zeros(0)  # for an output that was left out
        return [
            to_torch(results[each.name]).to(self._device) if each.name else nothing
            for each in last.outputs
        ]

    def _read(self, value: ir.Value | None, values: Mapping[str, Tensor]) -> Tensor | None:
        if value is None or value.name in values:
            return None if value is None else values[name_of(value)]
        if value not in self._constants and (array := constant(value)) is not None:
            self._constants[value] = to_torch(array).to(self._device)
        return self._constants[value]


def _compiled(
    nodes: Sequence[ir.Node], outputs: Sequence[str], fusions: Mapping[ir.Node, Fusion]
) -> list[_Instruction]:
    """Backwards, so that a node is dropped if fusions and round trips took over all its readers."""
    program, wanted, present = [], set(outputs), set(nodes)
    for node in reversed(nodes):
        if wanted.isdisjoint(map(name_of, node.outputs)):
            continue
        start, function = quantizers.start_of_round_trip(node), OPERATORS.get(operator(node))
        function = function or contrib.OPERATORS.get(contrib_operator(node))
        if start in present and start is not None:
            function = quantizers.round_trip
        else:
            start = node
        fusion = fusions.get(node)
        reads, inputs = (fusion.inputs,) * 2 if fusion else (reads_of(start), start.inputs)
        last = {value for value in reads if value.name not in wanted}
        wanted.update(map(name_of, last))
        program.append(_Instruction(node, function, Call(start), inputs, last, fusion))
    return program[::-1]
