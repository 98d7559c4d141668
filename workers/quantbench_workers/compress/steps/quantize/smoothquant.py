"""SmoothQuant and cross-layer equalization: even out channels, so that one scale serves them all.

A channel is divided where it is produced and multiplied again in the weights that read it. Between
two layers that costs nothing (cross-layer equalization). Elsewhere a Mul is added before a matrix
product, if the gain is worth it (SmoothQuant, Xiao et al.).
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

import numpy as np
import onnx_ir as ir

from quantbench.schema.options.steps import Quantize
from quantbench_workers.arrays import Array
from quantbench_workers.compress.export.placement import place
from quantbench_workers.compress.steps.quantize.channel_groups import ChannelGroup, channel_groups
from quantbench_workers.data.samples import Samples
from quantbench_workers.graph.editing import Inserter, constant, input_of, name_of, set_constant
from quantbench_workers.graph.layers import Kind, Layer
from quantbench_workers.runtimes.onnxruntime.graph_runner import GraphRunner

_STRENGTHS = (0.25, 0.5, 0.75)  # short of 1, to leave room for values that the samples lack
_WORTH_A_NODE = 1.4  # by how much a Mul must divide the noise
_COMPENSATED_NOISE = 0.25  # what error-compensated rounding leaves of the weights' noise
_ROWS_JUDGED = 64


class _Channels:
    """The extremes and the mean square of each channel of a layer's input."""

    def __init__(self, layer: Layer) -> None:
        self._spatial = layer.kind is Kind.CONVOLUTION
        count = layer.groups * layer.row_length // layer.kernel_area
        self.low, self.high, self._squares = np.zeros((3, count))
        self._calls = 0

    def add(self, tensor: Array) -> None:
        count = len(self.low)
        by_channel = (
            tensor.swapaxes(0, 1).reshape(count, -1)
            if self._spatial
            else tensor.reshape(-1, count).T
        )
        with np.errstate(over="ignore", invalid="ignore"):
            squares = np.einsum("ci,ci->c", by_channel, by_channel) / by_channel.shape[1]
        if np.isfinite(squares).all():
            self.low = np.minimum(self.low, by_channel.min(axis=1))
            self.high = np.maximum(self.high, by_channel.max(axis=1))
            self._squares += squares
            self._calls += 1

    @property
    def peak(self) -> Array:
        peak: Array = np.maximum(self.high, -self.low)
        return peak

    @property
    def power(self) -> Array:
        power: Array = self._squares / max(self._calls, 1)
        return power


def equalize(
    model: ir.Model,
    layers: Sequence[Layer],
    config: Quantize,
    runner: GraphRunner,
    samples: Samples,
) -> list[str]:
    """Rescale the model in place, and give the layers whose inputs changed."""
    groups = list(channel_groups(layers))
    channels = {layer: _Channels(layer) for layer in layers}
    names = [name_of(each) for group in groups if group.closed for each in group.tensors]
    names += [name_of(layer.input) for layer in layers]
    shapes: dict[str, tuple[int, ...]] = {}
    for tensors in runner.watch(model, names, samples, "Comparing channels"):
        shapes |= {name: tensor.shape for name, tensor in tensors.items()}
        for layer, seen in channels.items():
            if (tensor := tensors.get(name_of(layer.input))) is not None:
                seen.add(tensor)
    # A Mul would send a tensor that arrives as integers back through float.
    integers = place(model, layers, quantized_outputs=True).writes
    groups = [
        each
        for each in _usable(groups, shapes, config)
        if each.closed or each.tensors[0] not in integers
    ]
    # All factors are chosen before any is applied, while the statistics still hold.
    chosen = [
        (group, factors)
        for group in groups
        if (factors := _best_factors(group, channels, config)) is not None
    ]
    order = {node: index for index, node in enumerate(model.graph.all_nodes())}
    for group, factors in chosen:
        _apply(group, factors, order)
    return [sink.name for group, _ in chosen for sink in group.sinks]


def _usable(
    groups: Sequence[ChannelGroup], shapes: Mapping[str, tuple[int, ...]], config: Quantize
) -> Iterator[ChannelGroup]:
    for group in groups:
        if config.equalizes and group.closed and group.fits(shapes):
            yield group
        elif config.smooths:
            matrices = [sink for sink in group.sinks if sink.kind is Kind.MATRIX]
            for (tensor, _), sinks in groupby(matrices, lambda sink: (sink.input, sink.node.graph)):
                yield ChannelGroup([tensor], list(sinks), closed=False)


def _best_factors(
    group: ChannelGroup, channels: Mapping[Layer, _Channels], config: Quantize
) -> Array | None:
    sinks = [
        _Sink(sink, channels[sink], config) for sink in group.sinks if channels[sink].peak.any()
    ]
    if not sinks:
        return None
    weights = _relative([sink.weight_peaks for sink in sinks])
    if not config.per_channel and group.sources and not group.norms:
        # With one scale for a whole weight, its rows matter most: Nagel et al.'s equalization.
        rows = _relative([np.abs(source.rows()).max(axis=1) for source in group.sources])
        return _centred(np.sqrt(rows / weights))
    peaks = _relative([sink.channels.peak for sink in sinks])
    # A channel that was quiet in these few samples may not be in the next. So each is taken to be
    # able to matter as much as a typical one, by its size and its weights together.
    peaks = np.maximum(peaks, np.minimum(np.median(peaks * weights) / weights, 1))
    options = [np.ones_like(peaks), *(peaks**strength for strength in _STRENGTHS)]
    options += [peaks**strength / weights ** (1 - strength) for strength in _STRENGTHS]
    noise = [sum(sink.noise(factors) for sink in sinks) for factors in options]
    best = int(np.argmin(noise))
    worthwhile = best and (group.closed or noise[0] > _WORTH_A_NODE * noise[best])
    return _centred(options[best]) if worthwhile else None


class _Sink:
    """Predicts the noise in a layer's output, as a share of its signal."""

    def __init__(self, layer: Layer, channels: _Channels, config: Quantize) -> None:
        self.channels = channels
        weight = layer.by_input_channel()
        self.weight_peaks = np.maximum(weight.max(axis=(1, 3)), -weight.min(axis=(1, 3))).ravel()
        self._gains = np.einsum("goik,goik->gi", weight, weight).ravel().astype(np.float64)
        # A few rows stand for all.
        self._rows = np.abs(weight[:, :: -(-weight.shape[1] // _ROWS_JUDGED)]).max(axis=3)
        share = _COMPENSATED_NOISE if config.compensates else 1
        limit = 2 ** ((config.stated_bits or 7) - 1) - 1
        self._weight_noise = share * weight.shape[1] * weight.shape[3] / limit**2
        self._per_channel = config.per_channel

    def noise(self, factors: Array) -> float:
        seen, groups = self.channels, len(self._rows)
        step = ((seen.high / factors).max() - (seen.low / factors).min()) / 255
        from_inputs = step**2 * (self._gains * factors**2).sum()
        peaks = (self._rows * factors.reshape(groups, 1, -1)).max(axis=2)
        steps = np.square(peaks).mean(axis=1) if self._per_channel else peaks.max() ** 2
        powers = (seen.power / factors**2).reshape(groups, -1).sum(axis=1)
        from_weights = self._weight_noise * (steps * powers).sum()
        return float((from_inputs + from_weights) / max(self._gains @ seen.power, 1e-300))


def _relative(sizes: Sequence[Array]) -> Array:
    """Each channel's largest share of a tensor's peak. A silent channel counts as a typical one."""
    shares: Array = np.max([each / max(each.max(), 1e-30) for each in sizes], axis=0)
    live = shares > 1e-6
    return np.where(live, shares, np.median(shares[live]) if live.any() else 1).astype(np.float64)


def _centred(factors: Array) -> Array:
    centred: Array = factors / np.exp(np.log(factors).mean())
    return centred


def _apply(group: ChannelGroup, factors: Array, order: Mapping[ir.Node, int]) -> None:
    inverse = (1 / factors).astype(np.float32)
    for source in group.sources:
        source.scale_outputs(inverse)
    for norm in group.norms:
        for slot in (1, 2):
            if (parameter := constant(input_of(norm, slot))) is not None:
                set_constant(norm, slot, parameter * inverse)
    for sink in group.sinks:
        sink.scale_inputs(factors)
    if not group.closed:
        first = min((sink.node for sink in group.sinks), key=order.__getitem__)
        smooth = Inserter(first, f"{group.tensors[0].name}_smooth").add(
            "Mul", group.tensors[0], inverse
        )
        for sink in group.sinks:
            sink.node.replace_input_with(0, smooth)
