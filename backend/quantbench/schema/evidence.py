"""What workers observe. `analysis` turns it into a Result."""

from collections.abc import Collection, Iterable
from typing import Literal, Self

from pydantic import JsonValue

from quantbench.record import Open, Record, optional
from quantbench.schema.assets import Manifest
from quantbench.schema.kernel_tuning import TuningStatus
from quantbench.schema.options.metrics import Metric, TaskName
from quantbench.schema.options.steps import FloatFormat
from quantbench.schema.result import (
    Check,
    DeviceState,
    EnergySource,
    Interval,
    Noise,
    Point,
    Profile,
    Status,
    StepReport,
    Transfers,
)
from quantbench.schema.samples import Change, ChangeCount, Difference, Sample


class Built(Record):
    """A variant's Draft, calibrated and checked as some of the run's runtimes will run it."""

    kind: Literal["built"] = "built"
    draft: Manifest
    steps: tuple[StepReport, ...]
    float_format: FloatFormat | None = None
    earlier: tuple[Manifest, ...] = ()  # the Draft after each step but the last
    from_cache: bool = False  # whether any step was, so that its time says nothing
    is_fp8: bool = False
    # By runtime, for those that need another Draft: that, or why there is none.
    elsewhere: dict[str, "Built | str"] = {}

    def for_runtime(self, runtime: str) -> "Built | str":
        return self.elsewhere.get(runtime, self)

    def formats_beyond(self, float_formats: Collection[str]) -> list[str]:
        """The float formats that it computes in, but for those."""
        own = ("fp8" if self.is_fp8 else None, self.float_format)
        return [each for each in own if each and each not in float_formats]


class Figure(Record):
    value: float
    drop: Interval
    constant_drop: float | None = None  # of a file that ignores its input, if that may be small
    interval: Interval | None = None  # of the value


class Score(Record):
    """Counts from comparing a variant's outputs with fp32's, sample by sample."""

    samples: int
    unusable: int = 0  # samples that hold NaN or infinity, and were left out
    signal: float
    noise: float
    broken: bool = False  # an output had another shape, or was not finite where fp32's was
    answers: int = 0  # a sample can have many: one for each token or pixel
    agreed: int = 0
    labelled: int = 0
    correct: int = 0
    lost: int = 0  # fp32 was right and the variant is wrong
    gained: int = 0
    classes: int = 0
    metric: Open[Metric] | None = "top1"  # the one to go by, if it could be measured
    figures: dict[Open[Metric], Figure] = {}
    divergences: dict[str, Interval] = {}
    agreement: Interval | None = None  # where resampling gave it
    outputs_db: dict[str, float] = {}
    change_count: ChangeCount | None = optional()
    changed: tuple[Change, ...] = ()
    differences: tuple[Difference, ...] = ()
    pictures: tuple[str, ...] = ()
    rationed: bool = False  # its calls were too slow for all samples to be scored
    checks: tuple[Check, ...] = ()
    tasks: dict[str, TaskName] = {}  # by output, the main one first
    void_labels: int = 0
    labels_unfit: str | None = None  # why they cannot judge
    labels_hint: str | None = None  # a change to them that would fit fp32's answers
    same_noise: bool = False  # whether its random operators were seeded


class Retrial(Record):
    """A second score, with other options of the runtime."""

    options: dict[str, str]
    score: Score


class Turn(Record):
    """One variant's share of a round."""

    calls_ms: tuple[float, ...]
    calls_per_second: float  # of all streams together
    noise: Noise = Noise()


class Stretch(Record):
    """Calls without a pause, between two readings of an energy counter."""

    calls: int
    seconds: float
    joules: float


class Metered(Record):
    source: Open[EnergySource]
    lag_seconds: float  # how old a reading may be
    loads: tuple[tuple[Stretch, ...], ...]  # those of one load follow each other


class Series(Record):
    """A variant's timings at one point. Rounds with the same index ran side by side."""

    point: Point
    status: Status = "ok"
    reason: str | None = None
    shapes: dict[str, tuple[int, ...]] = {}
    output_shapes: dict[str, tuple[int, ...]] = {}
    inferred_shapes: dict[str, tuple[int, ...]] | None = optional()
    loads: tuple[tuple[Turn, ...], ...] = ()
    load_ms: float | None = None
    first_call_ms: float | None = None
    peak_memory_bytes: int | None = None
    noise: Noise | None = None
    transfers_ms: Transfers | None = None
    device_state: DeviceState | None = None
    metered: Metered | None = optional()
    observed: dict[str, JsonValue] = {}
    library: Manifest | None = None  # as it was compiled with tuned kernels


class FixedBatch(Record):
    """A file that takes one batch size: a checked copy that takes any, or why there is none."""

    size: int
    copy_file: Manifest | None = None
    rewritten: tuple[str, ...] = ()  # nodes that had the size written into them
    sqnr_db: float | None = None  # of the copy's outputs against the original's
    obstacle: str | None = None


class BatchScan(Record):
    """A brief timing at ever larger batch sizes."""

    start: Point
    ms_by_size: dict[int, float]

    @classmethod
    def of_sweep(cls, timed: Iterable[tuple[Point, float]]) -> Self | None:
        """From medians that are there anyway, for targets on which each size costs a build."""
        by_size = sorted(timed, key=lambda pair: pair[0].batch_size)
        if not by_size:
            return None
        start = by_size[0][0].point
        alike = {
            point.batch_size: ms
            for point, ms in by_size
            if point.point.model_copy(update={"batch_size": start.batch_size}) == start
        }
        return cls(start=start, ms_by_size=alike)


class WeightBytes(Record):
    """Where a language model's file has its bytes."""

    by_type: dict[str, int]
    read_each_step: int | None = None  # all but the tables that are only looked up


class Observed(Record):
    """Everything seen of one variant on one target."""

    status: Status = "ok"
    reason: str | None = None
    file: Manifest | None = None
    size_bytes: int | None = None
    weights: WeightBytes | None = None
    score: Score | None = None
    earlier_scores: tuple[Score | None, ...] = ()  # of `Built.earlier`
    without_saturation: Retrial | None = None
    fixed_batch: FixedBatch | None = None
    series: tuple[Series, ...] = ()
    earlier_series: tuple[Series, ...] = ()  # of its last good file, in the same rounds
    profiles: tuple[Profile, ...] = ()
    scan: BatchScan | None = None  # only of fp32, and only if its calls are very short


class Measured(Record):
    """One target's measurements, or why this worker cannot make them."""

    kind: Literal["measured"] = "measured"
    unavailable: str | None = None
    device: str | None = None
    form: str | None = None
    options: dict[str, JsonValue] = {}
    environment: dict[str, JsonValue] = {}
    variants: dict[str, Observed] = {}
    reference: tuple[Series, ...] = ()  # of the fixed workload, in the same rounds
    # fp32 on onnxruntime-cpu in the same rounds, where this runtime cannot load its file.
    baseline_elsewhere: tuple[Series, ...] = ()
    bytes_a_second: dict[int, float] = {}  # by threads: how fast they read the host's memory
    calibrated: int | None = None  # windows of text, which only a tokenizer can count
    scored_tokens: str | None = None  # a digest of those that were scored
    samples: dict[int, Sample] = {}
    also_calibrated: int = 0  # scored samples that are among those that calibrate
    tuning: TuningStatus | None = None
