"""What quantizing and casting have decided, before any target has had its say."""

from collections.abc import Collection
from typing import Literal, NamedTuple, Self

from quantbench.record import Record
from quantbench.schema.options.steps import ActivationType, FloatFormat
from quantbench_workers.arrays import Array

# How a layer's activations become integers: by a calibrated range, by the range of each call, or
# not at all, so that only its weights are stored as integers.
Mode = Literal["static", "dynamic", "float"]
Range = tuple[float, float]


class QuantizedWeight(NamedTuple):
    integers: Array  # int8, one row for each output channel
    scales: Array  # one for each row, or a single one
    bias_shift: Array  # takes out the mean of the rounding error; empty if it is unknown

    @property
    def weights(self) -> Array:
        rows: Array = self.integers * self.scales[:, None]
        return rows


Roundings = dict[str, dict[int, QuantizedWeight]]  # by layer, then by bits


class IntegerPlan(Record):
    modes: dict[str, Mode]  # by layer; one that is absent stays in float
    ranges: dict[str, Range]  # by tensor
    symmetric: bool  # whether zero lies in the middle of every range, whatever the target
    activation_type: ActivationType | None = None  # None: the target's

    def only(self, layers: Collection[str]) -> Self:
        modes = {name: mode for name, mode in self.modes.items() if name in layers}
        return self.model_copy(update={"modes": modes})

    def changed(self, layer: str, mode: Mode | None) -> Self:
        """Give the layer another mode or, with None, leave it in float."""
        if mode is None:
            return self.only(self.modes.keys() - {layer})
        return self.model_copy(update={"modes": self.modes | {layer: mode}})


class FloatPlan(Record):
    format: FloatFormat
    nodes: dict[str, tuple[int, ...]]  # by name: the inputs to narrow. Its first output follows
