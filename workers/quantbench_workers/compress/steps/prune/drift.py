"""How far the layers pruned so far have moved a layer's output, and what its inputs tell of it."""

import math
from copy import deepcopy

import numpy as np

from quantbench_workers.arrays import Array
from quantbench_workers.compress.calibration.moments import LARGEST_USABLE, Effort, Moments
from quantbench_workers.graph.layers import Kind, Layer

_BUFFERED_VALUES = 2**24  # each product updates a whole matrix, so few and large ones are best


class Drift:
    """Arrays are indexed by block first, as in `Moments`. Each block mends its own inputs."""

    def __init__(self, layer: Layer, effort: Effort, calls: int, views: int, seed: int) -> None:
        self.moments = Moments(layer, effort, calls, seed)  # of the pruned network's inputs
        self._layer, self._rng = layer, np.random.default_rng(seed)
        self._dense = self.moments.split(layer.rows())
        self._products = np.zeros_like(self._dense)
        self._sum = np.zeros_like(self._dense[:, 0], float)
        self._views, self._positions = views, 0
        self._buffer: list[tuple[Array, Array, Array]] = []

    def add(self, wanted: Array, got: Array, shortcut_error: Array | None) -> None:
        """Take the layer's input in the float network and in the pruned one."""
        if wanted.shape != got.shape or not got.size:  # as with a detector's proposals
            return
        if not all(max(each.max(), -each.min()) < LARGEST_USABLE for each in (wanted, got)):
            return
        sampler, most = self.moments.sampler, self.moments.per_call
        self._positions += math.prod(sampler.positions(got))
        same_places = deepcopy(self._rng), deepcopy(self._rng)
        patches = sampler.draw(got, most, self._rng)
        missing = sampler.draw(wanted - got, most, same_places[0])
        if shortcut_error is not None and self._fits_the_output(shortcut_error, got):
            beside = sampler.draw_outputs(shortcut_error, most, same_places[1])
        else:
            beside = np.zeros((len(patches), self._outputs), np.float32)
        self._buffer.append((patches, missing, beside))
        if len(self._buffer) * (patches.size + beside.size) >= _BUFFERED_VALUES:
            self.flush()

    def flush(self) -> None:
        """Needed after the last `add`."""
        if not self._buffer:
            return
        patches, missing, beside = map(np.concatenate, zip(*self._buffer, strict=True))
        self._buffer.clear()
        errors = self.moments.in_blocks(missing).transpose(1, 0, 2) @ self._dense
        by_group = beside.reshape(len(beside), self._layer.groups, -1).transpose(1, 0, 2)
        blocks = len(errors) // len(by_group)
        errors += by_group.repeat(blocks, axis=0) / np.float32(blocks)
        self._products += self.moments.in_blocks(patches).transpose(1, 2, 0) @ errors
        self._sum += errors.sum(axis=1)
        self.moments.add_patches(patches)

    @property
    def distinct_patches(self) -> float:
        """Further views of one image tell less than further images would."""
        return min(self.moments.count, self._positions / self._views)

    def correlation(self, *, centred: bool) -> Array:
        """Between each input and each output's error, as [block, column, output]."""
        moment: Array = self._products / np.float32(self.moments.count)
        if centred:
            mean_error = self._sum / self.moments.count
            moment -= (self.moments.mean[:, :, None] * mean_error[:, None]).astype(np.float32)
        return moment

    def mean_error(self) -> Array:
        by_block = self._sum.reshape(self._layer.groups, -1, self._sum.shape[1])
        mean: Array = by_block.sum(axis=1).ravel() / self.moments.count
        return mean

    @property
    def _outputs(self) -> int:
        return self._layer.size // self._layer.row_length

    def _fits_the_output(self, other: Array, tensor: Array) -> bool:
        """A sum may also broadcast, and is then no shortcut."""
        shape = list(self.moments.sampler.positions(tensor))
        shape.insert(1 if self._layer.kind is Kind.CONVOLUTION else len(shape), self._outputs)
        return other.shape == tuple(shape) and bool(np.isfinite(other).all())
