"""Fine-tune the whole network at once, towards the float model's outputs and inner tensors."""

from collections.abc import Sequence
from functools import partial

import onnx_ir as ir
import torch
from torch import Tensor

from quantbench.schema.options.steps import Distill
from quantbench_workers.arrays import Tensors
from quantbench_workers.compress.calibration.batches import TrainingBatch
from quantbench_workers.compress.steps.finetune.losses import RelativeError, label_regret, mean_of
from quantbench_workers.compress.steps.finetune.session import FinetuneSession
from quantbench_workers.compress.steps.finetune.student import Student
from quantbench_workers.compress.steps.finetune.training import TrainingPlan
from quantbench_workers.compress.time_budget import TimeBudget
from quantbench_workers.graph.editing import name_of
from quantbench_workers.graph.layers import find_layers
from quantbench_workers.graph.passes.expose import expose
from quantbench_workers.graph.pieces import leading_to
from quantbench_workers.runtimes.torch.onnx_module.module import Weights

_FEWEST_ITERATIONS = 120
_INNER_WEIGHT = 0.5
_LABEL_WEIGHT = 0.002


def distill(session: FinetuneSession, config: Distill) -> None:
    blocks, widths = session.blocks(single=False), session.widths
    layers = [layer for block in blocks for layer in block.layers]
    # Inner tensors teach far more than a few outputs, and reach the layers behind a barrier.
    inner = [name for block in blocks for name in block.outputs]
    schedule = session.schedule(rounds=2, fewest_iterations=_FEWEST_ITERATIONS)
    budget = TimeBudget("Distilling", [1] * len(widths), config.seconds)
    for round, student in enumerate(session.students()):
        budget.begin(round, f"in {student.bits} bits" if len(widths) > 1 else "the whole network")
        objective = partial(_WholeObjective, session, config, student, inner, schedule)
        session.fit(student, layers, objective, schedule, budget)


class _WholeObjective:
    def __init__(
        self,
        session: FinetuneSession,
        config: Distill,
        student: Student,
        inner: Sequence[str],
        schedule: TrainingPlan,
    ) -> None:
        self._session, self._use_labels = session, config.use_labels
        self._last_round = schedule.iterations * schedule.calls_in_each - session.batches.per_round
        original = session.context.open_original()
        layers = {layer.node for layer in find_layers(original)}
        self._outputs = [  # not a constant one, such as a detector's priors
            name
            for name in map(name_of, original.graph.outputs)
            if not layers.isdisjoint(leading_to([name], list(original.graph)))
        ]
        self._inner = [name for name in inner if name not in self._outputs]
        showing: ir.Model = session.teacher.clone()
        expose(showing, self._inner)
        self._teachers = [session.runner.load(showing)]
        if any(each.step == "prune" for each in student.draft.reports) and student.draft.integers:
            self._teachers.append(session.runner.load(original))
        self._tests = [session.tests[call] for call in range(session.tests.per_round)]
        self._loss_scale = RelativeError(map(self._wanted, self._tests), config.training_device)
        self._module = session.module(student, list(self._loss_scale.powers))

    def loss(self, call: int, weights: Weights) -> Tensor | None:
        # New views are unlike the images that the model will meet, so it ends on the real ones.
        batches = self._session.batches
        batch = batches[call % batches.per_round if call >= self._last_round else call]
        outer, inner = self._errors(batch, weights)
        return inner if outer is None else outer if inner is None else outer + _INNER_WEIGHT * inner

    def error(self, weights: Weights) -> float:
        errors = (self._errors(batch, weights) for batch in self._tests)
        return mean_of(
            (inner if outer is None else outer for outer, inner in errors),
            self._session.tests.sizes,
        )

    def _errors(
        self, batch: TrainingBatch, weights: Weights
    ) -> tuple[Tensor | None, Tensor | None]:
        """Of the model's outputs, and of the inner tensors."""
        wanted, loss_scale = self._wanted(batch), self._loss_scale
        got = self._module(loss_scale.to_device(batch.feeds), weights)
        outputs = {name: wanted.pop(name) for name in self._outputs if name in got}
        outer = loss_scale.noise(got, outputs)
        if outer is not None and self._use_labels and torch.is_grad_enabled():
            name, scores = next(iter(outputs.items()))
            outer = outer + _LABEL_WEIGHT * label_regret(got[name], scores, batch.labels)
        return outer, loss_scale.noise(got, wanted)

    def _wanted(self, batch: TrainingBatch) -> Tensors:
        shown = {
            name: x for teacher in self._teachers for name, x in teacher.run(batch.feeds).items()
        }
        return {name: shown[name] for name in (*self._outputs, *self._inner) if name in shown}
