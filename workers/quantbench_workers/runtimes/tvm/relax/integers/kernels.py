"""Integer convolutions and matrix products, laid out for dot-product instructions.

Channels come last, in groups of four bytes. A matrix product is a convolution with no window.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from tvm import relax, te, tirx

from quantbench_workers.arrays import Array
from quantbench_workers.runtimes.tvm.relax.integers.dot_products import DEPTH, DotProduct
from quantbench_workers.runtimes.tvm.relax.machine import Machine

INPUT, PRODUCT = "integer_input", "integer_product"  # the names of blocks
OUTPUTS_AT_ONCE = 16  # output channels must come in multiples of it
_FUSES_WITH_WHAT_FOLLOWS = {"op_pattern": 4}  # TVM's kOutEWiseFusable


class Window(NamedTuple):
    """One value for each spatial axis."""

    sizes: Sequence[int] = ()
    strides: Sequence[int] = ()
    dilations: Sequence[int] = ()
    before: Sequence[int] = ()  # padding
    after: Sequence[int] = ()

    def taps(self) -> list[Any]:
        return [te.reduce_axis((0, size), f"tap{axis}") for axis, size in enumerate(self.sizes)]

    def places(self, padded: Any) -> list[int]:
        """The output's shape, without its channels."""
        *rows, _ = map(int, padded.shape)
        for axis, size in enumerate(self.sizes, start=1):
            reach = (size - 1) * self.dilations[axis - 1] + 1
            rows[axis] = (rows[axis] - reach) // self.strides[axis - 1] + 1
        return rows

    def source(self, place: Sequence[Any], taps: Sequence[Any]) -> list[Any]:
        moved = list(place)
        for axis, tap in enumerate(taps):
            moved[axis + 1] = place[axis + 1] * self.strides[axis] + tap * self.dilations[axis]
        return moved


def integer_product(
    builder: Any, data: Any, weights: Array, window: Window, machine: Machine
) -> Any:
    """`weights` have the axes of the window, then inputs, then outputs."""
    *taps, inputs, outputs = weights.shape
    filled = np.pad(weights, [*[(0, 0)] * len(taps), (0, -inputs % DEPTH), (0, 0)])
    in_fours = filled.reshape(*taps, -1, DEPTH, outputs).swapaxes(-1, -2)
    if machine.is_gpu:
        packed = np.ascontiguousarray(in_fours).view(np.int32)[..., 0]

        def kernel(data: Any, packed: Any) -> Any:
            return by_words(data, packed, window, _dp4a)
    else:
        dot = DotProduct.of(machine, int(np.abs(weights.astype(np.int16)).max()))
        blocks = in_fours.reshape(*in_fours.shape[:-2], -1, dot.lanes, DEPTH)
        packed = np.ascontiguousarray(np.moveaxis(blocks, -3, 0))

        def kernel(data: Any, packed: Any) -> Any:
            return _by_vectors(data, packed, window, dot)

    return builder.call_te(
        kernel,
        data,
        relax.const(packed),
        primfunc_name_hint=PRODUCT,
        primfunc_attrs=_FUSES_WITH_WHAT_FOLLOWS,
    )


def _by_vectors(data: Any, weights: Any, window: Window, dot: DotProduct) -> Any:
    blocks, *_, fours, lanes, _ = weights.shape
    shape, padded_at = _padding(data, window)
    padded = te.compute([*shape, fours * DEPTH], padded_at, INPUT)
    taps = window.taps()
    four, byte = te.reduce_axis((0, fours), "four"), te.reduce_axis((0, DEPTH), "byte")

    def sum_at(*index: Any) -> Any:
        *place, block, lane = index
        left = padded[(*window.source(place, taps), four * DEPTH + byte)]
        right = weights[(block, *taps, four, lane, byte)]
        return te.sum(left.astype("int32") * right.astype("int32"), [*taps, four, byte])

    places = window.places(padded)
    sums = te.compute([*places, blocks, lanes], sum_at, PRODUCT, attrs={"method": dot.method})
    return te.compute(
        [*places, blocks * lanes],
        lambda *index: sums[(*index[:-1], index[-1] // lanes, index[-1] % lanes)],
        "by_channel",
    )


def by_words(data: Any, weights: Any, window: Window, dot: Callable[[Any, Any], Any]) -> Any:
    """Each int32 holds four bytes, so that any schedule of it keeps the instruction."""
    *_, fours, outputs = weights.shape
    shape, padded_at = _padding(data, window)

    def word_at(*index: Any) -> Any:
        *place, four = index
        parts = (padded_at(*place, four * DEPTH + byte).astype("int32") for byte in range(DEPTH))
        return reduce(tirx.bitwise_or, ((x & 255) << 8 * byte for byte, x in enumerate(parts)))

    words = te.compute([*shape, fours], word_at, INPUT)
    taps, four = window.taps(), te.reduce_axis((0, fours), "four")

    def sum_at(*index: Any) -> Any:
        *place, channel = index
        left = words[(*window.source(place, taps), four)]
        return te.sum(dot(left, weights[(*taps, four, channel)]), [*taps, four])

    return te.compute([*window.places(words), outputs], sum_at, PRODUCT)


def _dp4a(left: Any, right: Any) -> Any:
    return tirx.call_pure_extern("int32", "__dp4a", left, right, tirx.const(0, "int32"))


def _padding(data: Any, window: Window) -> tuple[list[int], Callable[..., Any]]:
    """The padded shape without its channels, and the value at an index, which is 0 outside."""
    *shape, channels = sizes = list(map(int, data.shape))
    shifts = [0] * len(sizes)
    for axis, (before, after) in enumerate(zip(window.before, window.after, strict=True), start=1):
        shape[axis], shifts[axis] = before + shape[axis] + after, before
    may_be_outside = [axis for axis, size in enumerate(shape) if size != sizes[axis]]
    may_be_outside += [len(shape)] if channels % DEPTH else []

    def padded_at(*index: Any) -> Any:
        source = [each - shift for each, shift in zip(index, shifts, strict=True)]
        inside = [tirx.all(source[x] >= 0, source[x] < sizes[x]) for x in may_be_outside]
        if not inside:
            return data(*source)
        return tirx.if_then_else(tirx.all(*inside), data(*source), tirx.const(0, data.dtype))

    return shape, padded_at
