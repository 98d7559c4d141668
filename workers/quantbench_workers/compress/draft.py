"""The Draft: what one step of a recipe hands to the next."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
import onnx_ir as ir

from quantbench.record import Record
from quantbench.schema.result import StepReport
from quantbench_workers.compress.plans import (
    BlockWeight,
    FloatPlan,
    IntegerPlan,
    QuantizedWeight,
    Roundings,
)
from quantbench_workers.graph.io import load_model, save_with_weights_apart
from quantbench_workers.graph.layers import Layer
from quantbench_workers.graph.other_weights import other_weights

ENTRY = "draft.onnx"


class Plans(Record):
    """The part of a saved Draft that is quick to read."""

    integers: IntegerPlan | None
    floats: FloatPlan | None
    reports: tuple[StepReport, ...]
    roundings: list[tuple[str, int]]  # the layer and width of each, in the order of their file
    blocks: list[str] = []  # the layers whose block-wise weights follow those


@dataclass(frozen=True)
class Draft:
    """A float32 graph, and a plan of the numbers that it will be stored and computed in.

    Steps never edit a Draft that they were given. A weight's zeros are its mask: no later step
    moves a weight away from zero.
    """

    model: ir.Model
    integers: IntegerPlan | None = None
    roundings: Roundings = field(default_factory=dict)
    floats: FloatPlan | None = None
    reports: tuple[StepReport, ...] = ()
    blocks: dict[str, BlockWeight] = field(default_factory=dict)  # by layer

    def save(self, folder: Path) -> None:
        save_with_weights_apart(self.model, folder / ENTRY, "weights.bin")
        listed = [(name, bits) for name, widths in self.roundings.items() for bits in widths]
        plans = Plans(
            integers=self.integers,
            floats=self.floats,
            reports=self.reports,
            roundings=listed,
            blocks=list(self.blocks),
        )
        (folder / "plans.json").write_text(plans.model_dump_json(), encoding="utf-8")
        with (folder / "roundings.bin").open("wb") as file:
            for name, bits in listed:
                for array in self.roundings[name][bits]:
                    np.save(file, array)
            for array in chain.from_iterable(self.blocks.values()):
                np.save(file, array)

    @classmethod
    def load(cls, folder: Path) -> Self:
        plans = read_plans(folder)
        roundings: Roundings = {}
        with (folder / "roundings.bin").open("rb") as file:
            for name, bits in plans.roundings:
                arrays = (np.load(file) for _ in QuantizedWeight._fields)
                roundings.setdefault(name, {})[bits] = QuantizedWeight(*arrays)
            blocks = {
                name: BlockWeight(*(np.load(file) for _ in BlockWeight._fields))
                for name in plans.blocks
            }
        model = load_model(folder / ENTRY)
        return cls(model, plans.integers, roundings, plans.floats, plans.reports, blocks)


def read_plans(folder: Path) -> Plans:
    return Plans.model_validate_json((folder / "plans.json").read_bytes())


def weight_share(layers: Sequence[Layer], names: Collection[str]) -> float:
    """Of the weights of the layers and of those that their model holds elsewhere."""
    elsewhere = other_weights(layers[0].model) if layers else {}
    total = sum(layer.size for layer in layers) + sum(elsewhere.values())
    return sum(layer.size for layer in layers if layer.name in names) / max(total, 1)
