"""The steps that a recipe is made of, and the ready-made recipes."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import SerializerFunctionWrapHandler, model_serializer, model_validator

from quantbench.errors import suggest
from quantbench.record import Written


class Prune(Written):
    """Zero two of every four weights along the input-channel axis."""

    method: Literal["sparsegpt", "magnitude"] = "sparsegpt"
    exclude: tuple[str, ...] = ()

    @property
    def needs_samples(self) -> bool:
        return self.method != "magnitude"


class Quantize(Written):
    """Store weights as integers, and compute in integers wherever a kernel exists."""

    calibration: Literal["mse", "minmax"] = "mse"
    exclude: tuple[str, ...] = ()

    @property
    def needs_samples(self) -> bool:
        return True


StepConfig = Prune | Quantize


class Step(Written):
    """One step, written as its name and its settings: `prune: {method: magnitude}`."""

    prune: Prune | None = None
    quantize: Quantize | None = None

    @property
    def name(self) -> str:
        return next(name for name, config in self if config is not None)

    @property
    def config(self) -> StepConfig:
        config: StepConfig = getattr(self, self.name)
        return config

    @model_validator(mode="before")
    @classmethod
    def _default_settings(cls, written: Any) -> Any:
        if isinstance(written, str):
            if written not in cls.model_fields:
                raise ValueError(f"'{written}' is no step. {suggest(written, cls.model_fields)}")
            return {written: {}}
        if isinstance(written, dict) and len(written) == 1:
            return {name: {} if config is None else config for name, config in written.items()}
        return written

    @model_validator(mode="after")
    def _only_one(self) -> Self:
        if sum(config is not None for _, config in self) != 1:
            raise ValueError("Each item of 'steps' holds one step. Start each with its own '-'.")
        return self

    @model_serializer(mode="wrap")
    def _as_written(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {self.name: serialize(self).get(self.name, {})}


@dataclass(frozen=True)
class Preset:
    summary: str
    steps: tuple[Step, ...]


BASELINE = "fp32"

PRESETS = {
    BASELINE: Preset("The model as it is: the baseline for every comparison.", ()),
    "int8": Preset(
        "8-bit weights and activations, calibrated on your samples.",
        (Step(quantize=Quantize()),),
    ),
    "sparse": Preset(
        "Two of every four weights zeroed, and the rest corrected to make up for them.",
        (Step(prune=Prune()),),
    ),
    "sparse-magnitude": Preset(
        "The two smallest of every four weights zeroed, with no correction.",
        (Step(prune=Prune(method="magnitude")),),
    ),
    "sparse-int8": Preset(
        "Pruned to 2:4, then quantized; the zeros stay exact.",
        (Step(prune=Prune()), Step(quantize=Quantize())),
    ),
}
