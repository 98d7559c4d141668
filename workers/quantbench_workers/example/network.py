"""The example's convolutional network, trained in NumPy so that a first run needs no torch."""

from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from quantbench_workers.arrays import Array
from quantbench_workers.process import progress

_CHANNELS, _STRIDES, _CLASSES = (1, 32, 64, 128, 128), (1, 2, 1, 1), 10
_EPOCHS, _BATCH = 3, 16
_HIGHEST_RATE, _MOMENTUM = 0.1, 0.9
_EPSILON = 1e-5  # ONNX's default for BatchNormalization


class Block:
    """A 3x3 convolution, batch normalization and ReLU, on images with their channels last."""

    def __init__(self, inputs: int, outputs: int, stride: int, rng: np.random.Generator) -> None:
        self.stride = stride
        self.weight = rng.standard_normal((9 * inputs, outputs), np.float32) / (27 * inputs) ** 0.5
        self.scale, self.variance = np.ones((2, outputs), np.float32)
        self.shift, self.mean = np.zeros((2, outputs), np.float32)

    @property
    def filters(self) -> Array:
        """The weight as ONNX lays it out."""
        return np.transpose(self.weight.reshape(3, 3, -1, len(self.scale)), (3, 2, 0, 1))

    def forward(self, x: Array) -> Array:
        self._padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
        windows = self._windows(self._padded)
        self._patches = windows.reshape(-1, len(self.weight))
        y = self._patches @ self.weight
        mean, variance = y.mean(axis=0), y.var(axis=0)
        self.mean += 0.1 * (mean - self.mean)
        self.variance += 0.1 * (variance - self.variance)
        self._deviation = np.sqrt(variance + _EPSILON)
        self._normal = (y - mean) / self._deviation
        self._output: Array = np.maximum(self._normal * self.scale + self.shift, 0)
        return np.reshape(self._output, (*windows.shape[:3], -1))

    def backward(self, of_output: Array) -> tuple[Array, list[Array]]:
        """From its output's gradient, give its input's, and those of weight, scale and shift."""
        of_y = of_output.reshape(self._output.shape) * (self._output > 0)
        of_scale, of_shift = (of_y * self._normal).sum(axis=0), of_y.sum(axis=0)
        of_y -= (of_shift + self._normal * of_scale) / len(of_y)
        of_y *= self.scale / self._deviation
        of_padded = np.zeros_like(self._padded)
        windows = self._windows(of_padded)
        of_windows = (of_y @ self.weight.T).reshape(windows.shape)
        for row, column in np.ndindex(3, 3):  # one by one, since the windows overlap
            windows[..., row, column, :] += of_windows[..., row, column, :]
        return of_padded[:, 1:-1, 1:-1], [self._patches.T @ of_y, of_scale, of_shift]

    def _windows(self, padded: Array) -> Array:
        windows = sliding_window_view(padded, (3, 3), axis=(1, 2), writeable=True)
        return np.moveaxis(windows[:, :: self.stride, :: self.stride], 3, -1)


class Network:
    """Blocks, the average over the image, and a linear layer."""

    def __init__(self, rng: np.random.Generator) -> None:
        layout = zip(pairwise(_CHANNELS), _STRIDES, strict=True)
        self.blocks = [Block(*channels, stride, rng) for channels, stride in layout]
        self.weight = 0.1 * rng.standard_normal((_CLASSES, _CHANNELS[-1]), np.float32)
        self.bias = np.zeros(_CLASSES, np.float32)

    @property
    def parameters(self) -> list[Array]:
        of_blocks = ([each.weight, each.scale, each.shift] for each in self.blocks)
        return [*(array for own in of_blocks for array in own), self.weight, self.bias]

    def gradients(self, pictures: Array, labels: Array) -> list[Array]:
        """Of the mean cross-entropy, in the order of `parameters`."""
        x = pictures.transpose(0, 2, 3, 1)
        for block in self.blocks:
            x = block.forward(x)
        features = x.mean(axis=(1, 2))
        logits = features @ self.weight.T + self.bias
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        of_logits = odds / odds.sum(axis=1, keepdims=True)
        of_logits[np.arange(len(labels)), labels] -= 1
        of_logits /= len(labels)
        gradients = [of_logits.T @ features, of_logits.sum(axis=0)]
        of_pixel = (of_logits @ self.weight)[:, None, None] / (x.shape[1] * x.shape[2])
        of_x = np.broadcast_to(of_pixel, x.shape)
        for block in reversed(self.blocks):
            of_x, own = block.backward(of_x)
            gradients = own + gradients
        return gradients


def train(pictures: Array, labels: Array) -> Network:
    """By SGD with momentum, at a rate that rises and then falls to nothing."""
    rng = np.random.default_rng(0)
    network = Network(rng)
    order = np.concatenate([rng.permutation(len(labels)) for _ in range(_EPOCHS)])
    batches = np.array_split(order, len(order) // _BATCH)
    rates = np.interp(np.linspace(0, 1, len(batches)), [0, 0.2, 1], [0, _HIGHEST_RATE, 0]).tolist()
    velocities = [np.zeros_like(each) for each in network.parameters]
    for rows, rate in progress.track("Training", zip(batches, rates, strict=True), len(rates)):
        gradients = network.gradients(pictures[rows], labels[rows])
        for parameter, velocity, gradient in zip(
            network.parameters, velocities, gradients, strict=True
        ):
            velocity *= _MOMENTUM
            velocity += gradient
            parameter -= rate * velocity
    return network
