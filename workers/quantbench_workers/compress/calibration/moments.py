"""The mean and covariance of a layer's input patches, gathered in a stream.

They tell how a change to the weights will show in the layer's output, which is all that pruning
and rounding need in order to make up for their errors.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from quantbench_workers.arrays import Array, Tensors
from quantbench_workers.compress.calibration.patches import PatchSampler
from quantbench_workers.graph.editing import name_of
from quantbench_workers.graph.layers import Layer

LARGEST_USABLE = 1e15  # of inputs, whose squares must stay finite
_PASS_BYTES = 2**30  # covariances held at once; a larger model takes several passes
_BUFFERED_PATCHES = 512  # a matrix product is only efficient on many at a time


@dataclass(frozen=True)
class Effort:
    widest_block: int  # correlation between columns of different blocks is ignored
    patches_per_column: int
    fewest_patches: int

    def blocks(self, layer: Layer) -> tuple[int, int]:
        """How many blocks a row is cut into, and their width: whole runs of four channels."""
        if layer.row_length <= self.widest_block:
            return 1, layer.row_length
        unit, count = 4 * layer.kernel_area, math.ceil(layer.row_length / self.widest_block)
        return count, math.ceil(layer.row_length / count / unit) * unit


class Moments:
    """Arrays are indexed by block first: every block of every group of the layer."""

    def __init__(self, layer: Layer, effort: Effort, calls: int, seed: int) -> None:
        self._input, self.sampler = name_of(layer.input), PatchSampler(layer)
        self._groups, self._length = layer.groups, layer.row_length
        self._blocks, self._width = effort.blocks(layer)
        wanted = max(effort.patches_per_column * self._width, effort.fewest_patches)
        self.per_call = math.ceil(wanted / calls)
        self._rng = np.random.default_rng(seed)
        self._buffer: list[Array] = []
        self._count = 0
        shape = self._groups * self._blocks, self._width
        # Sums are taken about the first mean: float32 would lose a small spread in a large mean.
        self._origin = np.zeros(shape, np.float32)
        self._sum = np.zeros(shape)
        self._products = np.zeros((*shape, self._width), np.float32)

    def add(self, tensors: Tensors) -> None:
        if (tensor := tensors.get(self._input)) is not None:
            self.add_patches(self.sampler.draw(tensor, self.per_call, self._rng))

    def add_patches(self, patches: Array) -> None:
        self._buffer.append(patches)
        if sum(map(len, self._buffer)) >= _BUFFERED_PATCHES:
            self._flush()

    @property
    def count(self) -> int:
        self._flush()
        return self._count

    @property
    def mean(self) -> Array:
        count = max(self.count, 1)
        return self._origin + self._sum / count

    def second_moment(self, *, centred: bool) -> Array:
        """The covariance, which suits a layer whose bias will absorb the mean of the error."""
        offset = (self._sum / self.count).astype(np.float32) if self.count else self._origin
        moment = self._products / np.float32(max(self._count, 1))
        moment -= offset[:, :, None] * offset[:, None, :]
        if not centred:
            mean = self._origin + offset
            moment += mean[:, :, None] * mean[:, None, :]
        return moment

    def mean_output(self, rows: Array) -> Array:
        """What a weight would add to each output channel, on average."""
        mean = self.mean.reshape(self._groups, -1)[:, : self._length]
        grouped = rows.reshape(self._groups, -1, self._length)
        return (grouped @ mean[:, :, None].astype(np.float32)).ravel()

    def split(self, rows: Array) -> Array:
        """Cut a weight into [block, column, output], padded with zeros."""
        grouped = rows.reshape(self._groups, -1, self._length).transpose(0, 2, 1)
        padding = self._blocks * self._width - self._length
        padded = np.pad(grouped, [(0, 0), (0, padding), (0, 0)])
        return np.ascontiguousarray(padded.reshape(-1, self._width, grouped.shape[2]))

    def join(self, blocks: Array) -> Array:
        """The inverse of `split`."""
        grouped = blocks.reshape(self._groups, -1, blocks.shape[2])[:, : self._length]
        return grouped.transpose(0, 2, 1).reshape(-1, self._length)

    def in_blocks(self, patches: Array) -> Array:
        """Cut patches into [patch, block, column], padded with zeros."""
        patches = patches.reshape(len(patches), self._groups, self._length)
        if padding := self._blocks * self._width - self._length:
            patches = np.pad(patches, [(0, 0), (0, 0), (0, padding)])
        return patches.reshape(len(patches), -1, self._width)

    def _flush(self) -> None:
        if not self._buffer:
            return
        patches = np.concatenate(self._buffer)
        self._buffer.clear()
        usable = np.abs(patches).max(axis=1) < LARGEST_USABLE
        if not usable.any():
            return
        patches = self.in_blocks(patches if usable.all() else patches[usable])
        if not self._count:
            self._origin = patches.mean(axis=0)
        patches -= self._origin
        blocks = patches.transpose(1, 0, 2)
        self._count += len(patches)
        self._sum += patches.sum(axis=0)
        self._products += blocks.transpose(0, 2, 1) @ blocks


class LayerMoments:
    """The moments of several layers. Those that read the same patches share them."""

    def __init__(self, layers: Iterable[Layer], effort: Effort, calls: int, seed: int) -> None:
        self._distinct: dict[object, Moments] = {}
        self.of: dict[str, Moments] = {}
        self.inputs: list[str] = []
        for layer in layers:
            key = PatchSampler(layer).key
            if key not in self._distinct:
                self._distinct[key] = Moments(layer, effort, calls, seed)
                self.inputs.append(name_of(layer.input))
            self.of[layer.name] = self._distinct[key]

    def add(self, tensors: Tensors) -> None:
        for moments in self._distinct.values():
            moments.add(tensors)


def in_passes(layers: Sequence[Layer], effort: Effort) -> Iterator[list[Layer]]:
    """Share the layers out over passes whose moments fit in memory. There is always one pass."""
    current: list[Layer] = []
    held = 0
    for layer in layers:
        blocks, width = effort.blocks(layer)
        size = 4 * layer.groups * blocks * width * (width + _BUFFERED_PATCHES)
        if current and held + size > _PASS_BYTES:
            yield current
            current, held = [], 0
        current.append(layer)
        held += size
    yield current
