"""What users write: which variants to build, where to run them, and what accuracy to keep."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from quantbench.errors import suggest
from quantbench.record import ConfigModel, Distinct, optional, plain_key, without_repeats
from quantbench.schema.assets import ModelKind
from quantbench.schema.options.kernel_tuning import Tune
from quantbench.schema.options.metrics import Metric, TaskOptions
from quantbench.schema.options.preprocessing import Generation, Pictures, Sound, Table, Text
from quantbench.schema.options.presets import PRESETS
from quantbench.schema.options.steps import BASELINE, HALF, Cast, Step, in_running_order
from quantbench.schema.options.targets import (
    FOR_GGUF,
    WITH_SPARSE_KERNELS,
    PlannedTarget,
    RuntimeName,
    RuntimeOptions,
    is_for_gpus,
    is_tunable,
)
from quantbench.schema.result import Limits, Point

DEFAULT_VARIANTS = (BASELINE, "int8", "sparse")
DECODER_VARIANTS = (BASELINE, "int8-weights", "int4-weights")
GPU_VARIANTS = (HALF, "int8-fp16", "sparse-fp16")  # beside the defaults
MAX_VARIANTS = 32
MAX_SWEEP_POINTS = 128
MAX_TARGETS = 32
_FORCED = "sparse-magnitude"

BatchSize = Annotated[int, Field(ge=1, le=65536)]
AxisSize = Annotated[int, Field(ge=1, le=2**24)]
ThreadCount = Annotated[int, Field(ge=1, le=1024)]


class Variant(ConfigModel):
    """A named recipe, or a file made elsewhere. A preset's name alone stands for its recipe."""

    name: str
    steps: tuple[Step, ...] = Field(default=(), max_length=16)
    file: str | None = None
    model_id: int | None = None
    notes: tuple[str, ...] | None = optional()  # shown among the result's notes

    @property
    def is_brought(self) -> bool:
        return self.file is not None or self.model_id is not None

    @property
    def uses_samples(self) -> bool:
        return any(step.config.uses_samples for step in self.steps)

    @property
    def needs_real_samples(self) -> bool:
        """Whether the variant would be worthless if it were built from random inputs."""
        return any(
            step.quantize.needs_samples if step.quantize else step.config.uses_samples
            for step in self.steps
            if not step.cast
        )

    @property
    def is_pruned(self) -> bool:
        return any(step.prune for step in self.steps)

    @property
    def number_format(self) -> tuple[Step, ...]:
        """The steps that choose it, if any do."""
        return tuple(step for step in self.steps if step.sets_format)

    @property
    def plain_precision(self) -> str | None:
        """If it is only the model in another float format, which autocast can give: that format."""
        if not self.steps:
            return None if self.is_brought else BASELINE
        cast = self.steps[0].cast
        is_plain = (
            cast and len(self.steps) == 1 and cast == Cast(format=cast.format, device=cast.device)
        )
        return cast.format if cast and is_plain and cast.format != "bfp16" else None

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
        """Or two: that of the layers, and then the 16-bit floats between them."""
        formats = [step for step in steps if step.sets_format]
        casts = [step.cast is not None and step.cast.format != "bfp16" for step in formats]
        if casts == [True, False] and not formats[1].cast:
            raise ValueError(f"Put {formats[1].name} before cast, which narrows what it leaves.")
        if len(formats) > 1 and (casts != [False, True] or formats[0].cast):
            names = " and ".join(step.name for step in formats)
            raise ValueError(f"{names} each choose the number format. Keep one of them.")
        return steps

    @field_validator("steps")
    @classmethod
    def _something_to_finetune(cls, steps: tuple[Step, ...]) -> tuple[Step, ...]:
        ordered = in_running_order(steps)
        for index, step in enumerate(ordered):
            if step.adaround and not any(each.quantize or each.auto for each in ordered[:index]):
                raise ValueError("adaround has no rounding to learn. Put quantize before it.")
            if step.finetunes and any(x.is_blockwise or x.is_fp8 for x in ordered[:index]):
                raise ValueError(
                    f"{step.name} cannot train block-wise or fp8 weights. Put it before them."
                )
            if step.finetunes and not index:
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


class Sweep(ConfigModel):
    """Every combination is timed. The recommendation goes by the first value of each."""

    batch_sizes: Distinct[BatchSize] = (1, 8)
    threads: Distinct[ThreadCount] | None = None  # None: all usable cores
    concurrency: Distinct[ThreadCount] = (1,)
    # Sizes by the name of a dynamic axis. "height,width" moves both together.
    axes: dict[str, Distinct[AxisSize]] = {}
    # A language model's tokens: those that prefill reads, and those in the cache as it decodes.
    prompt_lengths: Distinct[AxisSize] | None = optional()  # None: 128, like the next
    context_depths: Distinct[AxisSize] | None = optional()
    options: RuntimeOptions = RuntimeOptions()  # each combination is a target of its own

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
        if self.prompt_lengths or self.context_depths:
            points *= len(self.prompt_lengths or [None]) + len(self.context_depths or [None])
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


class Timing(ConfigModel):
    """How long to time each variant at each point of the sweep."""

    loads: int = Field(default=3, ge=1, le=20)  # the fewest
    # More loads follow until every speed-up is known to this many percent, or time is up.
    precision: float = Field(default=2.0, ge=0, le=100)
    seconds: float = Field(default=8.0, gt=0, le=3600)


class Spec(ConfigModel):
    """The settings of one run."""

    variants: tuple[Variant, ...] = Field(
        default=tuple(Variant.model_validate(name) for name in DEFAULT_VARIANTS),
        max_length=MAX_VARIANTS,
    )
    runtimes: Distinct[RuntimeName] = ("onnxruntime-cpu",)
    workload: Literal["inference", "training"] = "inference"
    generation: Generation | None = None  # only for a diffusers pipeline
    sweep: Sweep = Sweep()
    timing: Timing = Timing()
    tune: Tune | None = None
    pictures: Pictures = Pictures()
    sound: Sound | None = optional()
    table: Table = Table()
    text: Text | None = optional()
    classes: tuple[str, ...] | None = None  # in the order of the outputs. None: the model's own
    metric: Metric | Literal["sqnr"] | None = None  # None: the one that suits the model and labels
    task: TaskOptions = TaskOptions()
    max_drop: float = Field(default=1.0, ge=0, le=100)
    min_agreement: float = Field(default=90.0, ge=0, le=100)
    min_sqnr_db: float = 20.0
    max_kl: float | None = optional(ge=0)  # of a language model. None: 0.05
    max_latency_ms: float | None = Field(default=None, gt=0)
    price_per_hour: float | None = optional(gt=0)  # of the machine, in any currency
    seed: int = Field(default=0, ge=0, lt=2**32)

    @field_validator("variants")
    @classmethod
    def _baseline_first(cls, variants: tuple[Variant, ...]) -> tuple[Variant, ...]:
        variants = without_repeats((Variant(name=BASELINE), *variants))
        # Some file systems ignore case, and each name becomes a file's.
        name, uses = Counter(variant.name.lower() for variant in variants).most_common(1)[0]
        if uses > 1:
            raise ValueError(f"{uses} variants are named '{name}'. Give each its own name.")
        if len(variants) > MAX_VARIANTS:
            raise ValueError(f"The limit is {MAX_VARIANTS} variants, {BASELINE} included.")
        return variants

    @model_validator(mode="after")
    def _few_enough_targets(self) -> Self:
        if (count := sum(map(self._options.count, self.all_runtimes))) > MAX_TARGETS:
            raise ValueError(
                f"Its runtimes and their options make {count} targets, and the limit is "
                f"{MAX_TARGETS}. Split it into several runs."
            )
        return self

    @model_validator(mode="after")
    def _something_to_tune(self) -> Self:
        if self.tune and not any(target.is_tuned for target in self.targets):
            raise ValueError("It tunes, but sets tuned: false. Leave one of the two out.")
        return self

    def with_records_only(self) -> Self:
        """The same targets with no tuning, but with what has been found so far."""
        sweep = self.sweep.model_copy(update={"options": self._options})
        return self.model_copy(update={"tune": None, "runtimes": self.all_runtimes, "sweep": sweep})

    def with_implied_variants(self) -> Self:
        """For a new run on a target with sparse kernels: each sparse variant's dense twin, and the
        variants that `sparsity: force` stands for."""
        able = [runtime for runtime in self.runtimes if runtime in WITH_SPARSE_KERNELS]
        pruned = [variant for variant in self.variants if able and variant.is_pruned]
        spec = self._also(
            _named(f"{variant.name:.54}-dense", variant.number_format)
            for variant in pruned
            if not self.dense_twin(variant)
        )
        if any("force" in self.sweep.options.of(runtime)["sparsity"] for runtime in able):
            return spec._also(
                _forced(variant)
                for variant in spec.variants
                if not (variant.is_pruned or variant.is_brought)
            )
        return spec

    def for_a_decoder(self, brought: Iterable[ModelKind] = ()) -> Self:
        """With a language model's defaults where none were given, and the runtimes that a GGUF
        file needs: its own, and one for fp32."""
        changes: dict[str, object] = {"text": self.text or Text()}
        if "variants" not in self.model_fields_set:
            changes["variants"] = tuple(map(Variant.model_validate, DECODER_VARIANTS))
        if "batch_sizes" not in self.sweep.model_fields_set:
            changes["sweep"] = self.sweep.model_copy(update={"batch_sizes": (1,)})
        if "gguf" in brought:
            others = [each for each in self.runtimes if each != FOR_GGUF]
            changes["runtimes"] = without_repeats((*others, "onnxruntime-cpu", FOR_GGUF))
        return self.model_copy(update=changes)

    def for_a_gpu(self, added: Iterable[str]) -> Self:
        """With these presets too, if it runs on a GPU, where nobody would deploy fp32."""
        on_a_gpu = any(map(is_for_gpus, self.all_runtimes))
        return self._also(map(Variant.model_validate, added)) if on_a_gpu else self

    def as_sent(self) -> dict[str, Any]:
        """In full, less the defaults that depend on the model."""
        written = self.model_dump(mode="json")
        if "variants" not in self.model_fields_set:
            del written["variants"]
        if "batch_sizes" not in self.sweep.model_fields_set:
            del written["sweep"]["batch_sizes"]
        return written

    def _also(self, implied: Iterable[Variant]) -> Self:
        variants = list(self.variants)
        for each in implied:
            if all(
                each.name.lower() != variant.name.lower() and each.steps != variant.steps
                for variant in variants
            ):
                variants.append(each)
        return self.model_copy(update={"variants": tuple(variants[:MAX_VARIANTS])})

    @property
    def targets(self) -> list[PlannedTarget]:
        return [each for runtime in self.all_runtimes for each in self._options.targets(runtime)]

    @property
    def all_runtimes(self) -> tuple[str, ...]:
        """A spec that tunes gets TVM if it names none, and onnxruntime to compare that with."""
        if not self.tune:
            return self.runtimes
        tunable = [each for each in self.runtimes if is_tunable(each)] or ["tvm-cpu"]
        peers = (each.replace("tvm", "onnxruntime") for each in tunable)
        return without_repeats((*self.runtimes, *tunable, *peers))

    @property
    def _options(self) -> RuntimeOptions:
        return self.sweep.options.comparing_tuned(self.all_runtimes if self.tune else ())

    def dense_twin(self, sparse: Variant) -> Variant | None:
        """The variant with the same number format, and all of its weights."""
        dense = (each for each in self.variants if not (each.is_pruned or each.is_brought))
        return next((each for each in dense if each.number_format == sparse.number_format), None)

    @property
    def in_fp16(self) -> Variant | None:
        named = (each for each in self.variants if each.name == HALF)
        return next((each for each in named if each.plain_precision == HALF), None)

    @property
    def needs_calibration(self) -> bool:
        return any(variant.uses_samples for variant in self.variants)

    @property
    def limits(self) -> Limits:
        return Limits.model_validate(self, from_attributes=True)

    def variant(self, name: str) -> Variant:
        return next(variant for variant in self.variants if variant.name == name)


def _forced(dense: Variant) -> Variant:
    return _named(f"{_FORCED}-{dense.name:.40}", (*PRESETS[_FORCED].steps, *dense.number_format))


def _named(otherwise: str, steps: tuple[Step, ...]) -> Variant:
    presets = (name for name, preset in PRESETS.items() if preset.steps == steps)
    return Variant(name=next(presets, otherwise), steps=steps)
