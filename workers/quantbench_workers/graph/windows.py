"""How a convolution or a pool slides its window."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import onnx_ir as ir


@dataclass(frozen=True)
class Window:
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[int, ...]
    auto_pad: str

    @classmethod
    def of(cls, node: ir.Node, kernel: Sequence[int]) -> Self:
        attributes, ones = node.attributes, (1,) * len(kernel)
        return cls(
            tuple(kernel),
            tuple(attributes.get_ints("strides", ones)),
            tuple(attributes.get_ints("dilations", ones)),
            tuple(attributes.get_ints("pads", (0,) * 2 * len(ones))),
            attributes.get_string("auto_pad", "NOTSET"),
        )

    @property
    def spans(self) -> tuple[int, ...]:
        pairs = zip(self.kernel, self.dilations, strict=True)
        return tuple((size - 1) * dilation + 1 for size, dilation in pairs)

    def padding(self, sizes: Sequence[int]) -> list[tuple[int, int]]:
        """Before and after each spatial axis of an input with these sizes."""
        if not self.auto_pad.startswith("SAME"):
            return list(zip(self.pads[: len(sizes)], self.pads[len(sizes) :], strict=True))
        padding = []
        for size, stride, span in zip(sizes, self.strides, self.spans, strict=True):
            total = max((math.ceil(size / stride) - 1) * stride + span - size, 0)
            before = total // 2 if self.auto_pad == "SAME_UPPER" else total - total // 2
            padding.append((before, total - before))
        return padding
