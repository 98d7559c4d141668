"""The loop of all fine-tuning: train, judge by held-out samples, and keep the best state."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from quantbench.record import Record
from quantbench.schema.options.steps import Finetune
from quantbench.schema.result import Ending
from quantbench_workers.arrays import Tensors
from quantbench_workers.compress.checkpoints import Checkpoints, packed, unpacked, within
from quantbench_workers.compress.steps.finetune.learners import Learner
from quantbench_workers.compress.time_budget import TimeBudget
from quantbench_workers.runtimes.torch.devices import Device
from quantbench_workers.runtimes.torch.onnx_module.calls import to_numpy, to_torch
from quantbench_workers.runtimes.torch.onnx_module.module import Weights

_SECONDS_BETWEEN_CHECKPOINTS = 60
_CURVE_POINTS = 40
_LARGEST_GRADIENT_NORM = 1.0
_WARM_UP = 0.1  # of the iterations
_NOTHING_TO_WIN = 1e-9  # an error that is only the noise of float32
_DIVERGED = 10  # times the first loss
_PATIENCE = 2  # judgements in a row that are no better than the one before


class Objective(Protocol):
    def loss(self, call: int, weights: Weights) -> Tensor | None:
        """On one batch of training samples, or None if it has nothing to teach."""

    def error(self, weights: Weights) -> float:
        """On the held-out samples."""


@dataclass(frozen=True)
class TrainingPlan:
    iterations: int
    calls_in_each: int  # several, for a model that takes no batch as large as the one asked for
    judgements: int
    boldness: float  # more samples bear larger steps


class TrainingState(Record):
    """How far a training has come. Its curve has the mean loss of each stretch of iterations."""

    first_error: float
    best_error: float
    errors: tuple[float, ...] = ()
    iterations: int = 0
    curve: tuple[float, ...] = ()
    ending: Ending | None = None


class Training:
    def __init__(
        self,
        learners: Sequence[Learner],
        objective: Objective,
        schedule: TrainingPlan,
        config: Finetune,
        budget: TimeBudget,
        device: Device,
    ) -> None:
        self._learners, self._objective, self._schedule = learners, objective, schedule
        self._config, self._budget, self._device = config, budget, device
        rates = [
            pair
            for each in learners
            for pair in each.rates(schedule.boldness)
            if pair[0].requires_grad
        ]
        self._parameters = [parameter for parameter, _ in rates]
        groups = [{"params": [parameter], "full_lr": rate} for parameter, rate in rates]
        self._optimizer = device.adam(groups, betas=(0.9, 0.99), eps=1e-12, weight_decay=0)
        clips = device.options.get("fused_clip_norm")  # only a Gaudi configuration asks for it
        self._clip = device.clipper(self._parameters, _LARGEST_GRADIENT_NORM) if clips else None
        self._best = self._copied()
        self._weight_count = sum(each.layer.size for each in learners)

    def run(self, checkpoints: Checkpoints, name: str) -> TrainingState:
        """Leave the learners in their best state, which may be the one they started in."""
        if saved := checkpoints.load(name):
            state = self._restore(saved)
        else:
            error = self._judged()
            ending: Ending | None = "finished" if error < _NOTHING_TO_WIN else None
            state = TrainingState(first_error=error, best_error=error, ending=ending)
        started = saved_at = time.monotonic()
        allowed = self._budget.seconds_for_this_part
        while state.ending is None:
            state = self._stretch(state, started, allowed)
            if not state.ending and time.monotonic() - saved_at > _SECONDS_BETWEEN_CHECKPOINTS:
                checkpoints.save(name, self._checkpoint(state))
                saved_at = time.monotonic()
        for parameter, best in zip(self._parameters, self._best, strict=True):
            parameter.data = best
        return state

    def _stretch(self, state: TrainingState, started: float, allowed: float) -> TrainingState:
        """Train for one point of the curve, and judge the result if that is due."""
        total, losses, share = self._schedule.iterations, [], 0.0
        done = state.iterations
        for iteration in range(done, min(done + math.ceil(total / _CURVE_POINTS), total)):
            # Past half of its time, the clock may hurry the schedule, so that it still cools down.
            late = 2 * (time.monotonic() - started) / allowed - 1 if allowed > 0 else 1
            if (share := max(iteration / total, late)) >= 1:
                break
            losses.append(self._iterate(iteration, share, state.first_error))
            self._budget.tell(share, state.curve)
        loss, iterations = float(np.mean(losses or [0])), done + len(losses)
        if not loss <= _DIVERGED * max(state.curve[:1] or [loss]) or math.isinf(loss):
            return state.model_copy(update={"iterations": iterations, "ending": "diverged"})
        state = state.model_copy(
            update={"iterations": iterations, "curve": (*state.curve, *[loss][: len(losses)])}
        )
        if share >= 1 or iterations * self._schedule.judgements // total > len(state.errors):
            state = self._judge(state)
            state = state.model_copy(update={"ending": self._ending(state, share)})
        return state

    def _iterate(self, iteration: int, share: float, first_error: float) -> float:
        calls, total = self._schedule.calls_in_each, 0.0
        self._optimizer.zero_grad()
        for call in range(iteration * calls, (iteration + 1) * calls):
            if (loss := self._objective.loss(call, self._weights())) is not None:
                penalty = sum(each.penalty(share) for each in self._learners) / self._weight_count
                torch.autograd.backward(loss / first_error + penalty)
                self._device.end_step()
                total += loss.item() / calls
        warmth = min((iteration + 1) / (_WARM_UP * self._schedule.iterations), 1)
        for group in self._optimizer.param_groups:
            group["lr"] = group["full_lr"] * warmth * (1 + math.cos(math.pi * share)) / 2
        if self._clip:
            self._clip()
        self._optimizer.step()
        self._device.end_step()
        return total

    def _judge(self, state: TrainingState) -> TrainingState:
        error = self._judged()
        if error < state.best_error:
            self._best = self._copied()
            state = state.model_copy(update={"best_error": error})
        return state.model_copy(update={"errors": (*state.errors, error)})

    def _ending(self, state: TrainingState, share: float) -> Ending | None:
        if not state.errors[-1] <= _DIVERGED * state.first_error:
            return "diverged"
        if state.iterations == self._schedule.iterations:
            return "finished"
        if share >= 1:
            return "out of time"
        recent = state.errors[-_PATIENCE - 1 :]
        stalled = len(recent) > _PATIENCE and min(recent) == recent[0]
        return "stopped early" if self._config.early_stop and stalled else None

    def _judged(self) -> float:
        with torch.no_grad():
            return self._objective.error(self._weights())

    def _weights(self) -> Weights:
        weights: dict[str, dict[int, Tensor]] = {}
        for learner in self._learners:
            learner.put_into(weights)
        return weights

    def _copied(self) -> list[Tensor]:
        return [each.detach().clone() for each in self._parameters]

    def _checkpoint(self, state: TrainingState) -> Tensors:
        saved = {"state": packed(state)}
        for index, (parameter, best) in enumerate(zip(self._parameters, self._best, strict=True)):
            tensors = {"now": parameter, "best": best, **self._optimizer.state[parameter]}
            saved |= {f"{index}/{key}": to_numpy(torch.as_tensor(x)) for key, x in tensors.items()}
        return saved

    def _restore(self, saved: Tensors) -> TrainingState:
        for index, parameter in enumerate(self._parameters):
            arrays = within(saved, f"{index}/")
            own = {key: to_torch(array).to(parameter.device) for key, array in arrays.items()}
            parameter.data, self._best[index] = own.pop("now"), own.pop("best")
            self._optimizer.state[parameter] = own
        return unpacked(TrainingState, saved["state"])
