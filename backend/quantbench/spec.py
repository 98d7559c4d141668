"""What users write: which variants to build, where to run them, and what accuracy to keep."""

import math
import re
import unicodedata
from collections import Counter
from itertools import product
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import AfterValidator, Field, field_validator, model_validator

from quantbench.errors import suggest
from quantbench.preprocessing import Pictures, Table
from quantbench.record import Written, plain_key
from quantbench.result import Limits, Metric, Point
from quantbench.steps import BASELINE, PRESETS, Step, in_running_order

RuntimeName = Literal[
    "onnxruntime-cpu",
    "onnxruntime-cuda",
    "onnxruntime-tensorrt",
    "onnxruntime-migraphx",
    "tensorrt",
    "openvino-cpu",
    "torch-cpu",
    "torch-cuda",
    "torch-hpu",
    "tvm-cpu",
    "tvm-cuda",
]
RUNTIME_NAMES: tuple[str, ...] = get_args(RuntimeName)
DEFAULT_VARIANTS = (BASELINE, "int8", "sparse")
MAX_VARIANTS = 32
MAX_SWEEP_POINTS = 128

T = TypeVar("T")


def _without_repeats(values: tuple[T, ...]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(values))


Distinct = Annotated[tuple[T, ...], Field(min_length=1), AfterValidator(_without_repeats)]
BatchSize = Annotated[int, Field(ge=1, le=65536)]
AxisSize = Annotated[int, Field(ge=1, le=2**24)]
ThreadCount = Annotated[int, Field(ge=1, le=1024)]


class Variant(Written):
    """A named recipe, or a file made elsewhere. A preset's name alone stands for its recipe."""

    name: str
    steps: tuple[Step, ...] = Field(default=(), max_length=16)
    file: str | None = None
    model_id: int | None = None

    @property
    def is_brought(self) -> bool:
        return self.file is not None or self.model_id is not None

    @property
    def uses_samples(self) -> bool:
        return any(step.config.uses_samples for step in self.steps)

    @property
    def needs_real_samples(self) -> bool:
        """Whether the variant would be worthless if it were built from random inputs."""
        return any(step.config.uses_samples and not step.cast for step in self.steps)

    @model_validator(mode="before")
    @classmethod
    def _expand_preset(cls, written: Any) -> Any:
        if isinstance(written, dict) and list(map(plain_key, written)) == ["name"]:
            [written] = written.values()
        if not isinstance(written, str):
            return written
        if (name := plain_key(written).replace("_", "-")) not in PRESETS:
            raise ValueError(f"'{written}' is no preset. {suggest(written, PRESETS)}")
        return {"name": name, "steps": PRESETS[name].steps}

    @field_validator("name")
    @classmethod
    def _fit_for_a_file_name(cls, name: str) -> str:
        name = unicodedata.normalize("NFC", name)  # macOS writes accents apart from their letters
        if not re.fullmatch(r"\w[\w .+-]{0,59}", name):
            raise ValueError(
                f"{name!r} cannot name a file. Use up to 60 letters, digits, spaces and . + - _, "
                "and start with a letter or a digit."
            )
        return name

    @field_validator("steps")
    @classmethod
    def _one_number_format(cls, steps: tuple[Step, ...]) -> tuple[Step, ...]:
        if len(formats := [step.name for step in steps if not (step.prune or step.tunes)]) > 1:
            raise ValueError(
                f"{' and '.join(formats)} each choose the number format. Keep one of them."
            )
        return steps

    @field_validator("steps")
    @classmethod
    def _something_to_tune(cls, steps: tuple[Step, ...]) -> tuple[Step, ...]:
        ordered = in_running_order(steps)
        for index, step in enumerate(ordered):
            if step.adaround and not any(each.quantize or each.auto for each in ordered[:index]):
                raise ValueError("adaround has no rounding to learn. Put quantize before it.")
            if step.tunes and not index:
                raise ValueError(
                    f"{step.name} has no loss to win back. Put prune, quantize or cast before it."
                )
        return steps

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        origins = bool(self.steps) + (self.file is not None) + (self.model_id is not None)
        if self.name.lower() == BASELINE and (origins or self.name != BASELINE):
            raise ValueError(f"'{BASELINE}' is the unchanged model. Give this one another name.")
        if self.name != BASELINE and origins != 1:
            raise ValueError(f"Give '{self.name}' exactly one of 'steps', 'file' and 'model_id'.")
        return self


class Sweep(Written):
    """Every combination is timed. The recommendation goes by the first value of each."""

    batch_sizes: Distinct[BatchSize] = (1, 8)
    threads: Distinct[ThreadCount] | None = None  # None: all usable cores
    concurrency: Distinct[ThreadCount] = (1,)
    # Sizes by the name of a dynamic axis. "height,width" moves both together.
    axes: dict[str, Distinct[AxisSize]] = {}

    @property
    def axis_names(self) -> list[str]:
        return [name for key in self.axes for name in _names_in(key)]

    def points(self, usable_cores: int | None = None) -> list[Point]:
        shapes = [
            {
                name: size
                for key, size in zip(self.axes, sizes, strict=True)
                for name in _names_in(key)
            }
            for sizes in product(*self.axes.values())
        ]
        return [
            Point(batch_size=batch_size, threads=threads, concurrency=concurrency, axes=axes)
            for batch_size, axes, threads, concurrency in product(
                self.batch_sizes, shapes, self.threads or [usable_cores], self.concurrency
            )
        ]

    @model_validator(mode="after")
    def _within_limit(self) -> Self:
        points = len(self.batch_sizes) * len(self.threads or [None]) * len(self.concurrency)
        points *= math.prod(map(len, self.axes.values()))
        if len(set(self.axis_names)) < len(self.axis_names):
            raise ValueError("It names an axis twice. Give each axis one list of sizes.")
        if points > MAX_SWEEP_POINTS:
            raise ValueError(
                f"It has {points} combinations, and the limit is {MAX_SWEEP_POINTS}. "
                "Split it into several runs."
            )
        return self


def _names_in(key: str) -> list[str]:
    return [name.strip() for name in key.split(",")]


class Timing(Written):
    """How long to time each variant at each point of the sweep."""

    loads: int = Field(default=3, ge=1, le=20)  # the fewest
    # More loads follow until every speed-up is known to this many percent, or time is up.
    precision: float = Field(default=2.0, ge=0, le=100)
    seconds: float = Field(default=8.0, gt=0, le=3600)


class Spec(Written):
    """The settings of one run."""

    variants: tuple[Variant, ...] = Field(
        default=tuple(Variant.model_validate(name) for name in DEFAULT_VARIANTS),
        max_length=MAX_VARIANTS,
    )
    runtimes: Distinct[RuntimeName] = ("onnxruntime-cpu",)
    sweep: Sweep = Sweep()
    timing: Timing = Timing()
    pictures: Pictures = Pictures()
    table: Table = Table()
    classes: tuple[str, ...] | None = None  # in the order of the outputs. None: the model's own
    metric: Metric | Literal["sqnr"] | None = None  # None: the one that suits the model and labels
    max_drop: float = Field(default=1.0, ge=0, le=100)
    min_agreement: float = Field(default=90.0, ge=0, le=100)
    min_sqnr_db: float = 20.0
    max_latency_ms: float | None = Field(default=None, gt=0)
    seed: int = Field(default=0, ge=0, lt=2**32)

    @field_validator("variants")
    @classmethod
    def _baseline_first(cls, variants: tuple[Variant, ...]) -> tuple[Variant, ...]:
        variants = _without_repeats((Variant(name=BASELINE), *variants))
        # Some file systems ignore case, and each name becomes a file's.
        name, uses = Counter(variant.name.lower() for variant in variants).most_common(1)[0]
        if uses > 1:
            raise ValueError(f"{uses} variants are named '{name}'. Give each its own name.")
        if len(variants) > MAX_VARIANTS:
            raise ValueError(f"The limit is {MAX_VARIANTS} variants, {BASELINE} included.")
        return variants

    @property
    def needs_calibration(self) -> bool:
        return any(variant.uses_samples for variant in self.variants)

    @property
    def limits(self) -> Limits:
        return Limits.model_validate(self, from_attributes=True)

    def variant(self, name: str) -> Variant:
        return next(variant for variant in self.variants if variant.name == name)
