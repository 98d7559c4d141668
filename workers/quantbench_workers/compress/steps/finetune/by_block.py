"""Tune one block after another, each from the inputs that the tuned ones before it give."""

from collections.abc import Sequence
from functools import partial
from itertools import chain, product

import numpy as np
from torch import Tensor

from quantbench.errors import Unsupported
from quantbench.schema.options.steps import Piecewise
from quantbench_workers.arrays import Tensors
from quantbench_workers.compress.calibration.sequential import Walk
from quantbench_workers.compress.steps.finetune.losses import Yardstick, mean_of
from quantbench_workers.compress.steps.finetune.session import Classroom
from quantbench_workers.compress.steps.finetune.student import Student
from quantbench_workers.compress.time_budget import Pace
from quantbench_workers.graph.blocks import Block
from quantbench_workers.graph.editing import is_constant, name_of
from quantbench_workers.graph.pieces import inputs_of
from quantbench_workers.process import progress
from quantbench_workers.runtimes.torch.onnx_module.module import Weights

_USUAL_ITERATIONS = 200
_MOST_VIEWS = 4  # of one picture


def tune_by_block(classroom: Classroom, config: Piecewise) -> None:
    blocks, widths = classroom.blocks(single=config.by == "layer"), classroom.widths
    pace = Pace("Tuning", [len(block.layers) for _ in widths for block in blocks], config.seconds)
    schedule, lessons = classroom.schedule(_USUAL_ITERATIONS), classroom.lessons
    most_calls = lessons.per_round * (_MOST_VIEWS if lessons.has_views else 1)
    calls = min(schedule.iterations * schedule.calls_in_each, most_calls)
    for round, student in enumerate(classroom.students()):
        walks = _Walks(classroom, config, student, calls, pace)
        width = f" in {student.bits} bits" if len(widths) > 1 else ""
        for number, block in enumerate(blocks):
            pace.begin(round * len(blocks) + number, block.layers[0].name + width)
            exercise = partial(_BlockExercise, walks, block, blocks[:number])
            classroom.teach(student, block.layers, exercise, schedule, pace)


class _Walks:
    """The training calls, and after them the set-aside ones, in the teacher and in the student."""

    def __init__(
        self, classroom: Classroom, config: Piecewise, student: Student, calls: int, pace: Pace
    ) -> None:
        self.classroom, self.config, self.student, self.pace = classroom, config, student, pace
        self.training, self.testing = range(calls), range(calls, calls + classroom.tests.per_round)
        lessons = chain(
            map(classroom.lessons.__getitem__, self.training),
            map(classroom.tests.__getitem__, range(classroom.tests.per_round)),
        )
        feeds = (each.feeds for each in progress.track("Reading", lessons, self.testing.stop))
        self.wanted = Walk(classroom.teacher, feeds, classroom.rig, classroom.allowance)
        self.got = self.wanted.twin(student.model)
        self.passed = 0  # blocks


class _BlockExercise:
    def __init__(self, walks: _Walks, block: Block, earlier: Sequence[Block]) -> None:
        self._walks = walks
        if walks.pace.seconds_to_spare < 0:
            raise Unsupported("time ran out before its turn")
        # One block at a time, or a resumed build would hold the outputs of all that it passes.
        stops = [each.outputs for each in earlier[walks.passed :]]
        if not is_constant(start := block.layers[0].input):
            stops.append((name_of(start),))
        for names, walk in product(stops, (walks.wanted, walks.got)):
            walk.reach(names, walks.pace.beat)
        walks.passed = len(earlier)
        nodes = walks.got.stretch_to(block.outputs)
        self._inputs = list(map(name_of, inputs_of(nodes)))
        self._float_inputs = walks.wanted.spools() if walks.config.drop_ratio < 1 else {}
        walks.wanted.reach(block.outputs, walks.pace.beat)
        self._outputs = block.outputs
        examples = (walks.wanted.read(block.outputs, call) for call in walks.testing)
        self._yardstick = Yardstick(examples, walks.config.training_device)
        self._bridge = walks.classroom.bridge(walks.student, block.outputs, nodes)

    def loss(self, call: int, weights: Weights) -> Tensor | None:
        walks, stored = self._walks, call % len(self._walks.training)
        feeds = walks.got.read(self._inputs, stored)
        rng = np.random.default_rng([walks.classroom.seed, call])
        for name in (each for each in self._inputs if each in self._float_inputs):
            if (exact := self._float_inputs[name][stored]).shape == feeds[name].shape:
                compressed = rng.random(exact.shape, np.float32) < walks.config.drop_ratio
                feeds[name] = np.where(compressed, feeds[name], exact)
        return self._noise(feeds, stored, weights)

    def error(self, weights: Weights) -> float:
        read = partial(self._walks.got.read, self._inputs)
        errors = (self._noise(read(call), call, weights) for call in self._walks.testing)
        return mean_of(errors, self._walks.classroom.tests.sizes)

    def _noise(self, feeds: Tensors, call: int, weights: Weights) -> Tensor | None:
        got = self._bridge(self._yardstick.to_device(feeds), weights)
        return self._yardstick.noise(got, self._walks.wanted.read(self._outputs, call))
