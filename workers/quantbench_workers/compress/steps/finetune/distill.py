"""Tune the whole network at once, towards the float model's outputs and inner tensors."""

from collections.abc import Sequence
from functools import partial

import onnx_ir as ir
import torch
from torch import Tensor

from quantbench.schema.options.steps import Distill
from quantbench_workers.arrays import Tensors
from quantbench_workers.compress.calibration.batches import Lesson
from quantbench_workers.compress.steps.finetune.losses import Yardstick, label_regret, mean_of
from quantbench_workers.compress.steps.finetune.session import Classroom
from quantbench_workers.compress.steps.finetune.student import Student
from quantbench_workers.compress.steps.finetune.training import Schedule
from quantbench_workers.compress.time_budget import Pace
from quantbench_workers.graph.editing import name_of
from quantbench_workers.graph.layers import find_layers
from quantbench_workers.graph.passes.expose import expose
from quantbench_workers.graph.pieces import leading_to
from quantbench_workers.runtimes.torch.onnx_module.module import Weights

_FEWEST_ITERATIONS = 120
_USUAL_ROUNDS = 2  # through the samples, where that is more
_INNER_WEIGHT = 0.5
_LABEL_WEIGHT = 0.002


def distill(classroom: Classroom, config: Distill) -> None:
    blocks, widths = classroom.blocks(single=False), classroom.widths
    layers = [layer for block in blocks for layer in block.layers]
    # Inner tensors teach far more than a few outputs, and reach the layers behind a barrier.
    inner = [name for block in blocks for name in block.outputs]
    rounds = _USUAL_ROUNDS * classroom.samples.count // config.batch_size
    schedule = classroom.schedule(max(rounds, _FEWEST_ITERATIONS))
    pace = Pace("Distilling", [1] * len(widths), config.seconds)
    for round, student in enumerate(classroom.students()):
        pace.begin(round, f"in {student.bits} bits" if len(widths) > 1 else "the whole network")
        exercise = partial(_WholeExercise, classroom, config, student, inner, schedule)
        classroom.teach(student, layers, exercise, schedule, pace)


class _WholeExercise:
    def __init__(
        self,
        classroom: Classroom,
        config: Distill,
        student: Student,
        inner: Sequence[str],
        schedule: Schedule,
    ) -> None:
        self._classroom, self._use_labels = classroom, config.use_labels
        self._last_round = (
            schedule.iterations * schedule.calls_in_each - classroom.lessons.per_round
        )
        original = classroom.context.open_original()
        layers = {layer.node for layer in find_layers(original)}
        self._outputs = [  # not a constant one, such as a detector's priors
            name
            for name in map(name_of, original.graph.outputs)
            if not layers.isdisjoint(leading_to([name], list(original.graph)))
        ]
        self._inner = [name for name in inner if name not in self._outputs]
        showing: ir.Model = classroom.teacher.clone()
        expose(showing, self._inner)
        self._teachers = [classroom.rig.load(showing)]
        if any(each.step == "prune" for each in student.draft.reports) and student.draft.integers:
            self._teachers.append(classroom.rig.load(original))
        self._tests = [classroom.tests[call] for call in range(classroom.tests.per_round)]
        self._yardstick = Yardstick(map(self._wanted, self._tests), config.training_device)
        self._bridge = classroom.bridge(student, list(self._yardstick.powers))

    def loss(self, call: int, weights: Weights) -> Tensor | None:
        # New views are unlike the pictures that the model will meet, so it ends on the real ones.
        lessons = self._classroom.lessons
        lesson = lessons[call % lessons.per_round if call >= self._last_round else call]
        outer, inner = self._errors(lesson, weights)
        return inner if outer is None else outer if inner is None else outer + _INNER_WEIGHT * inner

    def error(self, weights: Weights) -> float:
        errors = (self._errors(lesson, weights) for lesson in self._tests)
        return mean_of(
            (inner if outer is None else outer for outer, inner in errors),
            self._classroom.tests.sizes,
        )

    def _errors(self, lesson: Lesson, weights: Weights) -> tuple[Tensor | None, Tensor | None]:
        """Of the model's outputs, and of the inner tensors."""
        wanted, yardstick = self._wanted(lesson), self._yardstick
        got = self._bridge(yardstick.to_device(lesson.feeds), weights)
        outputs = {name: wanted.pop(name) for name in self._outputs if name in got}
        outer = yardstick.noise(got, outputs)
        if outer is not None and self._use_labels and torch.is_grad_enabled():
            name, scores = next(iter(outputs.items()))
            outer = outer + _LABEL_WEIGHT * label_regret(got[name], scores, lesson.labels)
        return outer, yardstick.noise(got, wanted)

    def _wanted(self, lesson: Lesson) -> Tensors:
        shown = {name: x for each in self._teachers for name, x in each.run(lesson.feeds).items()}
        return {name: shown[name] for name in (*self._outputs, *self._inner) if name in shown}
