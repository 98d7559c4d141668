"""The vectors that a linear layer multiplies its weights with."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from quantbench_workers.arrays import Array
from quantbench_workers.graph.layers import Kind, Layer


class PatchSampler:
    """Draws patches from a layer's input. Equal keys mean equal patches."""

    def __init__(self, layer: Layer) -> None:
        attributes = layer.node.attributes
        self._length = layer.row_length * layer.groups
        self._kernel = layer.shape[2:] if layer.kind is Kind.CONVOLUTION else ()
        ones = (1,) * len(self._kernel)
        self._strides = tuple(attributes.get_ints("strides", ones))
        self._dilations = tuple(attributes.get_ints("dilations", ones))
        self._pads = tuple(attributes.get_ints("pads", (0,) * 2 * len(ones)))
        self._auto_pad = attributes.get_string("auto_pad", "NOTSET")
        self._spans = tuple(
            (size - 1) * dilation + 1
            for size, dilation in zip(self._kernel, self._dilations, strict=True)
        )
        geometry = self._kernel, self._strides, self._dilations, self._pads, self._auto_pad
        self.key = (layer.input.name, layer.groups, *geometry)

    def draw(self, tensor: Array, most: int, rng: np.random.Generator) -> Array:
        """Give up to `most` patches as rows, each ordered by channel and then kernel position."""
        windows = self._windows(tensor) if self._kernel else tensor.reshape(-1, self._length)
        positions = windows.shape[: 1 + len(self._kernel)]
        count = math.prod(positions)
        if count > most:
            windows = windows[np.unravel_index(rng.choice(count, most, replace=False), positions)]
        return windows.reshape(-1, self._length)

    def _windows(self, tensor: Array) -> Array:
        """View the input as [batch, *positions, channels, *kernel]."""
        padding = self._padding(tensor.shape[2:])
        if np.any(padding):
            tensor = np.pad(tensor, [(0, 0), (0, 0), *padding])
        spatial = tuple(range(2, tensor.ndim))
        windows = sliding_window_view(tensor, self._spans, spatial)
        steps = (slice(None, None, step) for step in (1, 1, *self._strides, *self._dilations))
        return np.moveaxis(windows[tuple(steps)], 1, len(spatial) + 1)

    def _padding(self, sizes: tuple[int, ...]) -> list[tuple[int, int]]:
        if not self._auto_pad.startswith("SAME"):
            return list(zip(self._pads[: len(sizes)], self._pads[len(sizes) :], strict=True))
        padding = []
        for size, stride, span in zip(sizes, self._strides, self._spans, strict=True):
            total = max((math.ceil(size / stride) - 1) * stride + span - size, 0)
            before = total // 2 if self._auto_pad == "SAME_UPPER" else total - total // 2
            padding.append((before, total - before))
        return padding
