"""The steps that a recipe is made of."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from quantbench.errors import suggest
from quantbench.record import ConfigModel, optional, plain_key
from quantbench.schema.options.schemes import Scheme

Device = Literal["auto", "cpu", "cuda", "migraphx"]  # auto: that of the worker
FloatFormat = Literal["fp16", "bf16", "bfp16"]
ActivationType = Literal["uint8", "int8", "uint16", "int16"]
Seconds = Annotated[float, Field(gt=0)]


class Prune(ConfigModel):
    """Zero two of every four weights along the input-channel axis."""

    method: Literal["sparsegpt", "magnitude", "admm"] = "sparsegpt"
    only_accelerable: bool | None = None  # None: with admm, unless no layer would be left
    augment: bool = True  # for admm, like `seconds`
    seconds: Seconds = 3600
    exclude: tuple[str, ...] = ()
    device: Device = "auto"

    @property
    def uses_samples(self) -> bool:
        return self.method != "magnitude"


class Quantize(ConfigModel):
    """Store weights as integers or fp8, and compute in those wherever a kernel exists.

    A refinement that is left unset is on, except with `minmax`, the plain and quick calibrator,
    with fp8, and with dynamic activations, which otherwise need no samples.

    Block-wise `weights` are stored alone: their kernels take float activations.
    """

    calibration: Literal[
        "mse", "minmax", "percentile", "entropy", "pow2-minmse", "pow2-nonoverflow"
    ] = "mse"
    percentile: float = Field(default=99.999, gt=50, le=100)
    activations: Literal["auto", "static", "dynamic", "float"] = "auto"
    activation_type: ActivationType | None = None  # None: the 8 bits that the target likes
    symmetric: bool = False  # of activations. Powers of two always are
    weight_bits: Literal[4, 7, 8] | None = None  # None: 8, or 7 for a target that would overflow
    weight_scales: Literal["channel", "tensor"] = "channel"
    weights: Scheme | None = optional()  # the two above are shorthand for it
    # With blocks of int4, the layers that matter most get 8 bits, up to this share of the weights.
    # Embedding tables always do, and do not count.
    eight_bit_share: float | None = optional(ge=0, le=1)
    rounding: Literal["compensated", "nearest"] | None = None
    bias_correction: bool | None = None
    equalize: bool | None = None
    smooth: bool | None = None
    self_check: bool | None = None
    exclude: tuple[str, ...] = ()
    device: Device = "auto"

    @property
    def powers_of_two(self) -> bool:
        return self.calibration.startswith("pow2")

    @property
    def scheme(self) -> Scheme:
        shorthand = {"type": f"int{self.weight_bits or 8}", "granularity": self.weight_scales}
        return self.weights or Scheme.model_validate(shorthand)

    @property
    def stated_bits(self) -> int | None:
        """None leaves 8 or 7 to the target."""
        return self.weights.bits if self.weights else self.weight_bits

    @property
    def per_channel(self) -> bool:
        return self.scheme.granularity == "channel" and not self.powers_of_two

    @property
    def compensates(self) -> bool:
        return self._refines(None if self.rounding is None else self.rounding == "compensated")

    @property
    def corrects_bias(self) -> bool:
        return self._refines(self.bias_correction)

    @property
    def equalizes(self) -> bool:
        return self._refines(self.equalize)

    @property
    def smooths(self) -> bool:
        return self._refines(self.smooth)

    @property
    def checks_itself(self) -> bool:
        return self._refines(self.self_check)

    @property
    def needs_samples(self) -> bool:
        """Blocks that are rounded to nearest only gain from them."""
        if self.scheme.is_blockwise:
            return self.compensates or 0 < (self.eight_bit_share or 0) < 1
        return self.uses_samples

    @property
    def uses_samples(self) -> bool:
        if self.scheme.is_blockwise:
            return self.smooths or self.needs_samples
        refinements = self.compensates, self.corrects_bias, self.equalizes, self.smooths
        return self.activations != "dynamic" or self.checks_itself or any(refinements)

    def _refines(self, asked: bool | None) -> bool:
        plain = self.calibration == "minmax" or self.activations == "dynamic" or self.scheme.is_fp8
        return not plain if asked is None else asked

    @model_validator(mode="after")
    def _one_scheme(self) -> Self:
        if self.weights and (self.weight_bits or self.weight_scales != "channel"):
            raise ValueError("weight_bits and weight_scales are shorthand for weights. Keep one.")
        if self.scheme.is_blockwise and self.activations in ("static", "dynamic"):
            raise ValueError("Block-wise weights take float activations. Leave activations out.")
        is_for_integers = (
            self.powers_of_two or self.activation_type or self.calibration == "entropy"
        )
        if self.scheme.is_fp8 and (is_for_integers or self.activations == "dynamic"):
            raise ValueError(
                "fp8 has static activations of its own type. Leave out activation_type and "
                "activations: dynamic, and calibrate by minmax or percentile."
            )
        if self.eight_bit_share and not (self.scheme.is_blockwise and self.scheme.bits == 4):
            raise ValueError("eight_bit_share is for weights: {type: int4}, in blocks.")
        return self


class Cast(ConfigModel):
    """Store and compute in a 16-bit float format."""

    format: FloatFormat = "fp16"
    operators: tuple[str, ...] | None = None  # None: the layers, and what lies between them
    keep: tuple[str, ...] = ()  # operators that stay in float32
    exclude: tuple[str, ...] = ()
    device: Device = "auto"
    self_check: bool | None = None  # None: on, except for bfp16, which stands for an NPU as it is

    @property
    def checks_itself(self) -> bool:
        return self.format != "bfp16" if self.self_check is None else self.self_check

    @property
    def uses_samples(self) -> bool:
        return self.checks_itself or self.format == "fp16"  # which looks for overflow


class Auto(ConfigModel):
    """Search for the fastest int8 recipe that keeps the spec's accuracy.

    For a language model, it searches which layers' weights need 8 bits, and which only 4.
    """

    seconds: Seconds = 300
    exclude: tuple[str, ...] = ()
    device: Device = "auto"

    @property
    def uses_samples(self) -> bool:
        return True


class Finetune(ConfigModel):
    """What the steps that train have in common. Unset figures are chosen to suit the job."""

    iterations: int | None = Field(default=None, ge=1, le=10**7)
    batch_size: int = Field(default=8, ge=1, le=4096)
    learning_rate: float | None = Field(default=None, gt=0)
    data_size: int | None = Field(default=None, ge=1)
    early_stop: bool = False
    seed: int | None = Field(default=None, ge=0, lt=2**32)  # None: the spec's
    seconds: Seconds = 3600
    update_bias: bool = True
    augment: bool = True
    optional: bool = False  # whether to go on without this step where torch is not installed
    exclude: tuple[str, ...] = ()
    device: Device = "auto"  # for inference, as in every step
    training_device: str = Field(default="auto", pattern=r"^(auto|cpu|hpu|cuda(:\d+)?)$")

    @property
    def uses_samples(self) -> bool:
        return True


class Piecewise(Finetune):
    """Tuning that fits one part of the network after another. `iterations` are for each."""

    by: Literal["block", "layer"] = "block"
    # Of a part's input values, the share that the compressed network gives; float gives the rest.
    drop_ratio: float = Field(default=1, ge=0, le=1)


class AdaRound(Piecewise):
    """Learn for each weight whether to round it up or down (Nagel et al.)."""

    regularization: float = Field(default=0.01, ge=0)
    beta_range: tuple[Annotated[float, Field(ge=1)], Annotated[float, Field(ge=1)]] = (20, 2)
    warm_start: float = Field(default=0.2, ge=0, lt=1)


class AdaQuant(Piecewise):
    """Move the weights themselves, through their rounding (Hubara et al.)."""


class Distill(Finetune):
    """Fine-tune the whole network towards the float model, with masks and quantizers in place."""

    use_labels: bool = True


StepConfig = Prune | Quantize | Cast | Auto | AdaRound | AdaQuant | Distill


class Step(ConfigModel):
    """One step, written as its name and its settings: `prune: {method: magnitude}`."""

    prune: Prune | None = None
    quantize: Quantize | None = None
    cast: Cast | None = None
    auto: Auto | None = None
    adaround: AdaRound | None = None
    adaquant: AdaQuant | None = None
    distill: Distill | None = None

    @property
    def name(self) -> str:
        return next(name for name, config in self if config is not None)

    @property
    def config(self) -> StepConfig:
        config: StepConfig = getattr(self, self.name)
        return config

    @property
    def sets_format(self) -> bool:
        return isinstance(self.config, Quantize | Cast | Auto)

    @property
    def is_blockwise(self) -> bool:
        return self.quantize is not None and self.quantize.scheme.is_blockwise

    @property
    def is_fp8(self) -> bool:
        return self.quantize is not None and self.quantize.scheme.is_fp8

    @property
    def finetunes(self) -> bool:
        return isinstance(self.config, Finetune)

    @property
    def trains(self) -> bool:
        """Whether it fits the weights so closely to the samples that more of them keep helping."""
        return self.finetunes or (self.prune is not None and self.prune.method == "admm")

    @model_validator(mode="before")
    @classmethod
    def _default_settings(cls, written: Any) -> Any:
        if isinstance(written, str):
            if plain_key(written) not in cls.model_fields:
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


def in_running_order(steps: Iterable[Step]) -> list[Step]:
    """Pruning moves float weights, so scales and roundings are only chosen after it."""
    return sorted(steps, key=lambda step: step.prune is None)


BASELINE = "fp32"
HALF = "fp16"  # the preset that a GPU would run if nothing were quantized
