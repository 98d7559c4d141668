"""Round a layer's weights to integers, or to fp8."""

from collections.abc import Callable

import numpy as np

from quantbench.schema.options.steps import Quantize
from quantbench_workers.arrays import Array
from quantbench_workers.compress import fp8
from quantbench_workers.compress.calibration.gptq import damp, spreading_factors, sweep
from quantbench_workers.compress.calibration.moments import Moments
from quantbench_workers.compress.plans import QuantizedWeight, Range
from quantbench_workers.compress.steps.quantize.calibrators import (
    best_power_of_two,
    nearest_power_of_two,
)
from quantbench_workers.graph.layers import Kind, Layer

_SMALLEST_SCALE = 1e-20  # its product with an activation's scale must not underflow
_LARGEST_BIAS = 2**30  # in int32, with room for the products that are added to it

_Nearest = Callable[[Array], Array]


def round_layer(
    layer: Layer, config: Quantize, moments: Moments | None, input_range: Range | None
) -> dict[int, QuantizedWeight]:
    """Round for every width that a target may ask for."""
    rows = layer.rows()
    # A table or a recurrent weight meets no integer kernel that could overflow.
    computed = layer.kind not in (Kind.TABLE, Kind.RECURRENT)
    widths = [config.stated_bits] if config.stated_bits else [8, 7] if computed else [8]
    is_fp8 = config.scheme.is_fp8
    limits = {bits: fp8.LARGEST if is_fp8 else 2 ** (bits - 1) - 1 for bits in widths}
    nearest: _Nearest = fp8.nearest if is_fp8 else np.rint
    floor = _scale_floor(layer, None if is_fp8 else input_range)
    scales = {bits: _scales(rows, limit, floor, config) for bits, limit in limits.items()}
    moments = moments if moments and moments.count else None
    centred = config.corrects_bias and layer.bias_site is not None
    rounder = _Compensating(moments, centred) if moments and config.compensates else None
    roundings = {}
    for bits, limit in limits.items():
        levels = rows / scales[bits][:, None]
        if rounder:
            levels = rounder.round(levels, nearest, limit)
        else:
            levels = nearest(levels).clip(-limit, limit)
        shift = np.zeros(0, np.float32)
        if moments and centred:
            shift = moments.mean_output(rows - levels * scales[bits][:, None])
        stored = levels.astype(np.float16 if is_fp8 else np.int8)
        roundings[bits] = QuantizedWeight(stored, scales[bits], shift)
    return roundings


def _scale_floor(layer: Layer, input_range: Range | None) -> Array:
    """The scale below which a channel's bias would not fit into int32."""
    bias = layer.bias if layer.is_linear else None
    if bias is None or input_range is None:
        return np.array([_SMALLEST_SCALE], np.float32)
    input_scale = (input_range[1] - input_range[0]) / 255
    return np.maximum(np.abs(bias) / (input_scale * _LARGEST_BIAS), _SMALLEST_SCALE)


def _scales(rows: Array, limit: int, floor: Array, config: Quantize) -> Array:
    scales: Array = np.maximum(np.maximum(rows.max(axis=1), -rows.min(axis=1)) / limit, floor)
    if config.powers_of_two:
        scale = nearest_power_of_two(scales.max())
        if config.calibration == "pow2-minmse" and rows.any():
            scale = best_power_of_two(rows, None, limit)
        scales = np.array([max(scale, 2 * nearest_power_of_two(floor.max()))])
    elif not config.per_channel:
        scales = scales.max(keepdims=True)
    elif limit < 8:
        scales = np.maximum(_clipped_scales(rows, scales, limit), floor)
    return scales.astype(np.float32)


def _clipped_scales(rows: Array, scales: Array, limit: int) -> Array:
    """With so few levels, clipping a row's largest weights pays: find how far."""
    options = scales.astype(np.float32) * np.linspace(1, 0.4, 13, dtype=np.float32)[:, None]
    errors = [
        np.square(np.rint(rows / each).clip(-limit, limit) * each - rows).sum(axis=1)
        for each in options[:, :, None]
    ]
    best: Array = options[np.argmin(errors, axis=0), np.arange(len(rows))]
    return best


class _Compensating:
    """Rounds one column at a time, and makes up for each error in the columns that follow."""

    def __init__(self, moments: Moments, centred: bool) -> None:
        self._moments = moments
        moment = moments.second_moment(centred=centred)
        damp(moment, share=0.1 * moment.shape[1] / moments.count)
        # The liveliest inputs go first, while the most columns are left to make up for them.
        order = np.argsort(-np.einsum("bii->bi", moment), axis=1, kind="stable")
        for block, columns in zip(moment, order, strict=True):
            block[:] = block.take(columns, axis=0).take(columns, axis=1)
        self._order = np.arange(len(order))[:, None], order
        self._factors = spreading_factors(moment)

    def round(self, levels: Array, nearest: _Nearest, limit: int) -> Array:
        blocks = self._moments.split(levels)
        ordered = blocks[self._order]
        # A zero stays zero, so that pruning survives.
        highest = np.where(ordered == 0, np.float32(0), np.float32(limit))
        diagonal = np.einsum("bii->bi", self._factors)[:, :, None]

        def choose(column: int, current: Array) -> Array:
            bound = highest[:, column : column + 1]
            rounded = np.maximum(np.minimum(nearest(current), bound), -bound)
            errors: Array = (current - rounded) / diagonal[:, column : column + 1]
            current[:] = rounded
            return errors

        sweep(ordered, self._factors, choose)
        blocks[self._order] = ordered
        return self._moments.join(blocks)
