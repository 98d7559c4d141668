"""What can be trained of one layer. Each learner starts at exactly the layer's present values."""

import math
from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from quantbench.schema.options.steps import AdaRound, Finetune
from quantbench_workers.arrays import Array, Tensors
from quantbench_workers.compress.plans import QuantizedWeight
from quantbench_workers.compress.steps.finetune.student import Student
from quantbench_workers.graph.editing import name_of
from quantbench_workers.graph.layers import Layer
from quantbench_workers.runtimes.torch.onnx_module.calls import straight_through, to_numpy, to_torch

# The usual learning rates. Adam moves each value by about that much in one iteration.
_BIAS_RATE = 2e-4  # of the length of the bias's row of weights
# Of the size of the weights in the same row, over the root of their number, as their moves add up.
_WEIGHT_RATE = 0.008
_SCALE_RATE = 1e-3  # of the scale
_LEVEL_RATE = 0.01  # in levels
_CHOICE_RATE = 0.1  # of a choice's logit
_PENALTY_WEIGHT = 100  # so that the paper's 0.01 weighs like the block's error at the start
# How near to the edge of its rounding a weight may start. At the edge, the first noisy steps
# would flip it, and undo the care with which compensated rounding has chosen it.
_LEAN = 0.3


class Learner(ABC):
    def __init__(self, layer: Layer, student: Student, config: Finetune) -> None:
        self.layer, self._student, self._config = layer, student, config
        rows = layer.rows()
        # Folding a BatchNorm leaves rows of very different sizes, so steps are sized by the row.
        self._row_sizes = self._fixed(np.sqrt(np.square(rows).mean(axis=1, keepdims=True)))
        self._old_shift = student.bias_shift_of(layer)
        self._bias_site = layer.bias_site if layer.is_linear else None
        bias = layer.bias if self._bias_site else None
        self._old_bias = self._fixed(self._old_shift if bias is None else self._old_shift + bias)
        # A plan of floats lists the inputs to narrow, and would miss a new one.
        has_place = self._bias_site and (bias is not None or student.draft.floats is None)
        trained = bool(config.update_bias and has_place)
        self.bias_change = self._zeros(self._old_shift.shape, trained)

    @abstractmethod
    def rows(self) -> Tensor: ...

    @abstractmethod
    def learned(self) -> Tensors:
        """For `Student.learn`."""

    def rates(self, boldness: float) -> list[tuple[nn.Parameter, float]]:
        """Of each parameter. `boldness` multiplies the usual rates of float weights and biases."""
        return [(self.bias_change, boldness * _BIAS_RATE)]

    def penalty(self, share_done: float) -> Tensor | float:
        return 0.0

    def put_into(self, weights: dict[str, dict[int, Tensor]]) -> None:
        layer = self.layer
        weights.setdefault(name_of(layer.node), {})[layer.slot] = self._weight()
        if site := self._bias_site:
            weights.setdefault(name_of(site[0]), {})[site[1]] = self._old_bias + self._bias_shift()

    def _weight(self) -> Tensor:
        shape, axis = self.layer.shape, self.layer.channel_axis
        if axis is None:
            return self.rows().reshape(shape)
        return self.rows().reshape(-1, *shape[:axis], *shape[axis + 1 :]).movedim(0, axis)

    def _bias_shift(self) -> Tensor:
        if not self._bias_site:
            return self.bias_change
        return self.bias_change * self._row_sizes[:, 0] * math.sqrt(self.layer.row_length)

    def _fixed(self, array: Array) -> Tensor:
        return to_torch(array.astype(np.float32)).to(self._config.training_device)

    def _zeros(self, shape: tuple[int, ...], trained: bool = True) -> nn.Parameter:
        return nn.Parameter(torch.zeros(shape, device=self._config.training_device), trained)


class FloatLearner(Learner):
    def __init__(self, layer: Layer, student: Student, config: Finetune) -> None:
        super().__init__(layer, student, config)
        self._old, kept = self._fixed(layer.rows()), self._fixed(layer.rows() != 0)
        # A learning rate that the user gave is in the weights' own units.
        self._steps = kept if config.learning_rate else kept * self._row_sizes
        self.change = self._zeros(self._old.shape)

    def rows(self) -> Tensor:
        return torch.addcmul(self._old, self.change, self._steps)

    def learned(self) -> Tensors:
        return {"rows": to_numpy(self.rows()), "bias_shift": to_numpy(self._bias_shift())}

    def rates(self, boldness: float) -> list[tuple[nn.Parameter, float]]:
        usual = boldness * _WEIGHT_RATE / math.sqrt(self.layer.row_length)
        return [*super().rates(boldness), (self.change, self._config.learning_rate or usual)]

    def _weight(self) -> Tensor:
        weight = super()._weight()
        if self._student.draft.floats is None:
            return weight
        narrow = self._student.narrowed(self.layer, to_numpy(weight))
        return weight if narrow is None else straight_through(weight, self._fixed(narrow))


class _OnAGrid(Learner):
    """Integers times scales. A tensor's single scale stays, since it may be a power of two."""

    def __init__(
        self, layer: Layer, student: Student, config: Finetune, old: QuantizedWeight
    ) -> None:
        super().__init__(layer, student, config)
        assert student.bits is not None
        self._limit = 2 ** (student.bits - 1) - 1
        self._old, self._scales = self._fixed(old.integers), self._fixed(old.scales[:, None])
        unrounded = (self._fixed(layer.rows()) / self._scales).clamp(-self._limit, self._limit)
        to_float = unrounded - self._old
        is_nearest = bool(to_float.abs().max() <= 0.5)
        self._lean = to_float.clamp(-0.499, 0.499) * (1 if is_nearest else _LEAN)
        self.scale_change = self._zeros(self._scales.shape, len(old.scales) > 1)

    @abstractmethod
    def levels(self) -> Tensor: ...

    def rows(self) -> Tensor:
        return self.levels() * self._new_scales()

    def learned(self) -> Tensors:
        return {
            "integers": to_numpy(self.levels()).astype(np.int8),
            "scales": to_numpy(self._new_scales())[:, 0],
            "bias_shift": self._old_shift + to_numpy(self._bias_shift()),
        }

    def rates(self, boldness: float) -> list[tuple[nn.Parameter, float]]:
        return [*super().rates(boldness), (self.scale_change, _SCALE_RATE)]

    def _new_scales(self) -> Tensor:
        return self._scales * self.scale_change.exp()


class LevelLearner(_OnAGrid):
    """AdaQuant: a free weight, whose gradient passes straight through its rounding."""

    def __init__(
        self, layer: Layer, student: Student, config: Finetune, old: QuantizedWeight
    ) -> None:
        super().__init__(layer, student, config, old)
        self._start = self._old + self._lean
        kept = self._fixed(layer.rows() != 0)
        self._steps = kept / self._scales if config.learning_rate else kept
        self.change = self._zeros(self._old.shape)

    def levels(self) -> Tensor:
        free = torch.addcmul(self._start, self.change, self._steps).clamp(-self._limit, self._limit)
        return straight_through(free, free.round())

    def rates(self, boldness: float) -> list[tuple[nn.Parameter, float]]:
        return [*super().rates(boldness), (self.change, self._config.learning_rate or _LEVEL_RATE)]


class RoundingLearner(_OnAGrid):
    """AdaRound: each weight stays, or moves one level towards its float value.

    From rounding to nearest that is the paper's choice of up or down. Unlike the paper, it
    computes with the hard choice throughout: soft weights take thousands of iterations to harden.
    """

    def __init__(
        self, layer: Layer, student: Student, config: AdaRound, old: QuantizedWeight
    ) -> None:
        super().__init__(layer, student, config, old)
        self._adaround = config
        self._direction = self._lean.sign()  # none for a pruned weight
        self.choice = nn.Parameter(torch.logit((self._lean.abs() + 0.1) / 1.2))

    def levels(self) -> Tensor:
        self._soft = (1.2 * self.choice.sigmoid() - 0.1).clamp(0, 1)
        moved = straight_through(self._soft, (self.choice > 0).float())
        return torch.addcmul(self._old, self._direction, moved)

    def rates(self, boldness: float) -> list[tuple[nn.Parameter, float]]:
        return [*super().rates(boldness), (self.choice, self._config.learning_rate or _CHOICE_RATE)]

    def penalty(self, share_done: float) -> Tensor | float:
        """Pushes each choice to 0 or 1: first those that are nearly there, and in the end all."""
        config = self._adaround
        if share_done < config.warm_start:
            return 0.0
        first, last = config.beta_range
        way = (share_done - config.warm_start) / (1 - config.warm_start)
        beta = last + (first - last) * (1 + math.cos(math.pi * way)) / 2
        return (
            _PENALTY_WEIGHT
            * config.regularization
            * (1 - (2 * self._soft - 1).abs().pow(beta)).sum()
        )


def learner_for(layer: Layer, student: Student, config: Finetune) -> Learner:
    if (old := student.rounding_of(layer)) is None:
        return FloatLearner(layer, student, config)
    if isinstance(config, AdaRound):
        return RoundingLearner(layer, student, config, old)
    return LevelLearner(layer, student, config, old)
