"""Take all calls through a model a stretch at a time, so that no stretch runs twice."""

from collections.abc import Callable, Collection, Iterable

import onnx_ir as ir

from quantbench.errors import Unsupported
from quantbench_workers.arrays import Tensors
from quantbench_workers.compress.calibration.activation_cache import ActivationCache, MemoryBudget
from quantbench_workers.graph.editing import name_of
from quantbench_workers.graph.pieces import inputs_of, leading_to, piece_of
from quantbench_workers.runtimes.onnxruntime.graph_runner import GraphRunner


class SequentialRunner:
    """Holds the tensors that the nodes ahead will read. Those nodes may still be edited."""

    def __init__(
        self, model: ir.Model, calls: Iterable[Tensors], runner: GraphRunner, memory: MemoryBudget
    ) -> None:
        self._model, self._runner, self._memory = model, runner, memory
        self._ahead = list(model.graph)
        self._held = {name_of(value): ActivationCache(memory) for value in model.graph.inputs}
        self.calls = 0
        for feeds in calls:
            self.calls += 1
            for name, cached in self._held.items():
                cached.append(feeds[name])

    def twin(self, model: ir.Model) -> "SequentialRunner":
        """Before the first stretch: the same calls, through another model."""
        other = SequentialRunner(model, (), self._runner, self._memory)
        other.calls, other._held = self.calls, dict(self._held)
        return other

    def stretch_to(self, names: Iterable[str]) -> list[ir.Node]:
        return leading_to(names, self._ahead)

    def reach(self, names: Collection[str], on_call: Callable[[], None]) -> None:
        """Go on until the named tensors are held."""
        if not (nodes := self.stretch_to(names)):
            return
        passed = set(nodes)
        ahead = [node for node in self._ahead if node not in passed]
        wanted = {*names, *map(name_of, inputs_of(ahead))}
        outputs = [name_of(x) for node in nodes for x in node.outputs if x.name in wanted]
        inputs = list(map(name_of, inputs_of(nodes)))
        session = self._runner.load(piece_of(self._model, nodes, outputs, self.read(inputs, 0)))
        made = {name: ActivationCache(self._memory) for name in outputs}
        for call in range(self.calls):
            results = session.run(self.read(inputs, call))
            if missing := made.keys() - results.keys():
                raise Unsupported(f"'{min(missing)}' is a sequence or a map, not a tensor.")
            for name, cached in made.items():
                cached.append(results[name].copy())  # or it would hold on to the session's memory
            on_call()
        self._ahead = ahead
        self._held = {name: each for name, each in (self._held | made).items() if name in wanted}

    def has_passed(self, node: ir.Node) -> bool:
        return node not in self._ahead

    def read(self, names: Iterable[str], call: int) -> Tensors:
        return {name: self._held[name][call] for name in names}

    def caches(self) -> dict[str, ActivationCache]:
        """What is held now. It stays readable after the runner has moved on."""
        return dict(self._held)
