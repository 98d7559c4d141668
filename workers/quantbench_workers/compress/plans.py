"""What quantizing and casting have decided, before any target has had its say."""

from collections.abc import Collection
from typing import Literal, NamedTuple, Self

import numpy as np

from quantbench.record import Record
from quantbench.schema.options.steps import ActivationType, FloatFormat
from quantbench_workers.arrays import Array
from quantbench_workers.runtimes.forms import QdqStyle

# How a layer's activations become integers: by a calibrated range, by the range of each call, or
# not at all, so that only its weights are stored as integers.
Mode = Literal["static", "dynamic", "float"]
Range = tuple[float, float]


class QuantizedWeight(NamedTuple):
    integers: Array  # int8, or fp8's values in float16. One row for each output channel
    scales: Array  # one for each row, or a single one
    bias_shift: Array  # takes out the mean of the rounding error; empty if it is unknown

    @property
    def weights(self) -> Array:
        rows: Array = self.integers * self.scales[:, None]
        return rows


Roundings = dict[str, dict[int, QuantizedWeight]]  # by layer, then by bits


class BlockWeight(NamedTuple):
    """Each weight is (code − zero) × scale. Rows are padded to whole blocks."""

    packed: Array  # uint8 [outputs, blocks, bytes]: the codes, with a byte's low bits first
    scales: Array  # [outputs, blocks], in float16 unless that cannot hold them
    zeros: Array  # like the scales, in uint8. Empty if they lie in the middle of the codes
    bits: Array  # a scalar

    @classmethod
    def of(cls, codes: Array, scales: Array, zeros: Array, bits: int) -> Self:
        codes = codes.astype(np.uint8)
        return cls(in_pairs(codes) if bits == 4 else codes, scales, zeros, np.array(bits))

    @property
    def codes(self) -> Array:
        if self.bits == 8:
            return self.packed
        return np.stack([self.packed & 15, self.packed >> 4], -1).reshape(*self.scales.shape, -1)

    @property
    def block(self) -> int:
        return int(self.packed.shape[2] * 8 // self.bits)

    def rows(self, length: int) -> Array:
        zeros = self.zeros[..., None] if self.zeros.size else 2 ** (int(self.bits) - 1)
        weights: Array = self.codes.astype(np.float32)
        weights -= zeros
        weights *= self.scales[..., None].astype(np.float32)
        return weights.reshape(len(weights), -1)[:, :length]


def in_pairs(codes: Array) -> Array:
    """Two codes of 4 bits in each byte, along the last axis."""
    even = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, codes.shape[-1] % 2)])
    packed: Array = even[..., ::2] | even[..., 1::2] << 4
    return packed


class IntegerPlan(Record):
    modes: dict[str, Mode]  # by layer; one that is absent stays in float
    ranges: dict[str, Range]  # by tensor
    symmetric: bool  # whether zero lies in the middle of every range, whatever the target
    activation_type: ActivationType | None = None  # None: the style's
    style: QdqStyle = QdqStyle()  # in which it was calibrated and checked, and so is written
    is_fp8: bool = False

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
