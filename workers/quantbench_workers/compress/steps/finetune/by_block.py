"""Fine-tune one block after another, each from the inputs that the tuned ones before it give."""

from collections.abc import Sequence
from functools import partial
from itertools import chain, product

import numpy as np
from torch import Tensor

from quantbench.errors import Unsupported
from quantbench.schema.options.steps import Piecewise
from quantbench_workers.arrays import Tensors
from quantbench_workers.compress.calibration.sequential import SequentialRunner
from quantbench_workers.compress.steps.finetune.losses import RelativeError, mean_of
from quantbench_workers.compress.steps.finetune.session import FinetuneSession
from quantbench_workers.compress.steps.finetune.student import Student
from quantbench_workers.compress.time_budget import TimeBudget
from quantbench_workers.graph.blocks import Block
from quantbench_workers.graph.editing import is_constant, name_of
from quantbench_workers.graph.pieces import inputs_of
from quantbench_workers.process import progress
from quantbench_workers.runtimes.torch.onnx_module.module import Weights

_FEWEST_ITERATIONS = 200
_MOST_VIEWS = 4  # of one image


def finetune_by_block(session: FinetuneSession, config: Piecewise) -> None:
    blocks, widths = session.blocks(single=config.by == "layer"), session.widths
    budget = TimeBudget(
        "Tuning", [len(block.layers) for _ in widths for block in blocks], config.seconds
    )
    schedule = session.schedule(rounds=1, fewest_iterations=_FEWEST_ITERATIONS)
    batches = session.batches
    most_calls = batches.per_round * (_MOST_VIEWS if batches.has_views else 1)
    calls = min(schedule.iterations * schedule.calls_in_each, most_calls)
    for round, student in enumerate(session.students()):
        passes = _Passes(session, config, student, calls, budget)
        width = f" in {student.bits} bits" if len(widths) > 1 else ""
        for number, block in enumerate(blocks):
            budget.begin(round * len(blocks) + number, block.layers[0].name + width)
            objective = partial(_BlockObjective, passes, block, blocks[:number])
            session.fit(student, block.layers, objective, schedule, budget)


class _Passes:
    """The training calls, and after them the held-out ones, in the teacher and in the student."""

    def __init__(
        self,
        session: FinetuneSession,
        config: Piecewise,
        student: Student,
        calls: int,
        budget: TimeBudget,
    ) -> None:
        self.session, self.config, self.student, self.budget = session, config, student, budget
        self.training, self.testing = range(calls), range(calls, calls + session.tests.per_round)
        batches = chain(
            map(session.batches.__getitem__, self.training),
            map(session.tests.__getitem__, range(session.tests.per_round)),
        )
        feeds = (
            each.feeds for each in progress.track("Reading samples", batches, self.testing.stop)
        )
        self.wanted = SequentialRunner(session.teacher, feeds, session.runner, session.memory)
        self.got = self.wanted.twin(student.model)
        self.passed = 0  # blocks


class _BlockObjective:
    def __init__(self, passes: _Passes, block: Block, earlier: Sequence[Block]) -> None:
        self._passes = passes
        if passes.budget.seconds_to_spare < 0:
            raise Unsupported("time ran out before its turn")
        # One block at a time, or a resumed build would hold the outputs of all that it passes.
        stops = [each.outputs for each in earlier[passes.passed :]]
        if not is_constant(start := block.layers[0].input):
            stops.append((name_of(start),))
        for names, sequential in product(stops, (passes.wanted, passes.got)):
            sequential.reach(names, passes.budget.beat)
        passes.passed = len(earlier)
        nodes = passes.got.stretch_to(block.outputs)
        self._inputs = list(map(name_of, inputs_of(nodes)))
        self._float_inputs = passes.wanted.caches() if passes.config.drop_ratio < 1 else {}
        passes.wanted.reach(block.outputs, passes.budget.beat)
        self._outputs = block.outputs
        examples = (passes.wanted.read(block.outputs, call) for call in passes.testing)
        self._loss_scale = RelativeError(examples, passes.config.training_device)
        self._module = passes.session.module(passes.student, block.outputs, nodes)

    def loss(self, call: int, weights: Weights) -> Tensor | None:
        passes, stored = self._passes, call % len(self._passes.training)
        feeds = passes.got.read(self._inputs, stored)
        rng = np.random.default_rng([passes.session.seed, call])
        for name in (each for each in self._inputs if each in self._float_inputs):
            if (exact := self._float_inputs[name][stored]).shape == feeds[name].shape:
                compressed = rng.random(exact.shape, np.float32) < passes.config.drop_ratio
                feeds[name] = np.where(compressed, feeds[name], exact)
        return self._noise(feeds, stored, weights)

    def error(self, weights: Weights) -> float:
        read = partial(self._passes.got.read, self._inputs)
        errors = (self._noise(read(call), call, weights) for call in self._passes.testing)
        return mean_of(errors, self._passes.session.tests.sizes)

    def _noise(self, feeds: Tensors, call: int, weights: Weights) -> Tensor | None:
        got = self._module(self._loss_scale.to_device(feeds), weights)
        return self._loss_scale.noise(got, self._passes.wanted.read(self._outputs, call))
