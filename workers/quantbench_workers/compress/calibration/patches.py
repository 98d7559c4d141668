"""The vectors that a linear layer multiplies its weights with."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from quantbench_workers.arrays import Array
from quantbench_workers.graph.layers import Kind, Layer
from quantbench_workers.graph.windows import Window


class PatchSampler:
    """Draws patches from a layer's input. Equal keys mean equal patches."""

    def __init__(self, layer: Layer) -> None:
        self._length = layer.row_length * layer.groups
        self._kernel = layer.shape[2:] if layer.kind is Kind.CONVOLUTION else ()
        self._window = Window.of(layer.node, self._kernel)
        self.key = layer.input.name, layer.groups, self._window

    def draw(self, tensor: Array, most: int, rng: np.random.Generator) -> Array:
        """Give up to `most` patches as rows, each ordered by channel and then kernel position."""
        windows = self._windows(tensor) if self._kernel else tensor.reshape(-1, self._length)
        return self._some(windows, most, rng).reshape(-1, self._length)

    def draw_outputs(self, tensor: Array, most: int, rng: np.random.Generator) -> Array:
        """From a tensor like the layer's output, the rows that go with `draw`'s patches."""
        rows = np.moveaxis(tensor, 1, -1) if self._kernel else tensor.reshape(-1, tensor.shape[-1])
        return self._some(rows, most, rng).reshape(-1, rows.shape[-1])

    def _some(self, by_position: Array, most: int, rng: np.random.Generator) -> Array:
        positions = by_position.shape[: 1 + len(self._kernel)]
        if (count := math.prod(positions)) <= most:
            return by_position
        return by_position[np.unravel_index(rng.choice(count, most, replace=False), positions)]

    def positions(self, tensor: Array) -> tuple[int, ...]:
        """The shape of the layer's output for this input, less its axis of channels."""
        if not self._kernel:
            return tensor.shape[:-1]
        return self._windows(tensor[:, :1]).shape[: 1 + len(self._kernel)]

    def _windows(self, tensor: Array) -> Array:
        """View the input as [batch, *positions, channels, *kernel]."""
        window = self._window
        padding = window.padding(tensor.shape[2:])
        if np.any(padding):
            tensor = np.pad(tensor, [(0, 0), (0, 0), *padding])
        spatial = tuple(range(2, tensor.ndim))
        windows = sliding_window_view(tensor, window.spans, spatial)
        steps = (slice(None, None, step) for step in (1, 1, *window.strides, *window.dilations))
        return np.moveaxis(windows[tuple(steps)], 1, len(spatial) + 1)
