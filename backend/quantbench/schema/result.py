"""What users get back: result.json. Keys may be added; none is renamed or removed."""

import math
from datetime import datetime
from functools import cached_property
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Literal, Self

from pydantic import JsonValue, ValidationError

from quantbench.errors import BadInput, NotFound, QuantbenchError, suggest
from quantbench.record import Open, Record, optional
from quantbench.schema.assets import ModelSummary
from quantbench.schema.kernel_tuning import TuningStatus
from quantbench.schema.options.metrics import Metric
from quantbench.schema.options.steps import BASELINE
from quantbench.schema.options.targets import label_of
from quantbench.schema.rows import row_of
from quantbench.schema.samples import Change, ChangeCount, Difference, Sample
from quantbench.text import decode

Status = Literal["ok", "failed", "skipped"]
Verdict = Literal["faster", "slower", "same", "unsure"]
Work = Literal["integer", "float", "conversion", "other"]
Comparison = Literal[
    "agreement", "rare-agreement", "matched-rows", "part-agreement", "constant",
    "sqnr", "variation", "part-sqnr", "kl",
]  # fmt: skip
WorkloadName = Literal["inference", "training", "generation", "text-generation"]
Phase = Literal["prefill", "decode"]  # reading a prompt, and writing one token
# Of a kernel on a target that has 2:4 kernels: whether it is one, could have been, or could not.
SparseUse = Literal["chosen", "eligible", "ineligible"]
EnergySource = Literal["nvml", "rapl"]  # of the whole card, or of all processor packages
Ending = Literal["finished", "stopped early", "out of time", "diverged"]

PROMPT, CONTEXT = "prompt", "context"  # the axes of those phases, in tokens
MAX_KL = 0.05
EXACT_DB = 150.0  # the SQNR of identical outputs, since JSON has no infinity
# Showing a result takes the frontend, so that is done where the parts are wired together.
_DISPLAY = "quantbench_cli.python_api.display"
_GIVE_A_RESULT = "Give a run's folder, or its result.json."


class Interval(Record):
    """An estimate with its 95% interval."""

    value: float
    low: float
    high: float


class Point(Record):
    """One combination of the sweep."""

    batch_size: int
    threads: int | None  # None when the target was never reached
    concurrency: int
    axes: dict[str, int] = {}  # sizes of the named axes that are swept
    phase: Open[Phase] | None = optional()

    def __hash__(self) -> int:
        return hash((self.batch_size, self.threads, self.concurrency, *sorted(self.axes.items())))

    @property
    def point(self) -> "Point":
        """Of a record that adds figures to its point, the point alone."""
        return Point(**{name: getattr(self, name) for name in Point.model_fields})

    @property
    def elements(self) -> int:
        """A measure of its size."""
        return self.batch_size * math.prod(self.axes.values())

    @property
    def units_a_call(self) -> int:
        """What its throughput counts: samples, or tokens."""
        return self.elements if self.phase == "prefill" else self.batch_size

    def describe_size(self) -> str:
        """Such as 'batch size 8, sequence 128'."""
        sizes = {"batch size": self.batch_size} | self.axes
        words = ", ".join(f"{name} {size}" for name, size in sizes.items())
        return f"{words} ({self.phase})" if self.phase else words

    def describe_load(self) -> str:
        streams = f", concurrency {self.concurrency}" if self.concurrency > 1 else ""
        return f"{self.describe_size()}{streams}"


class Target(Record):
    """A runtime, its options and one physical device."""

    id: str
    runtime: str
    options: dict[str, JsonValue] = {}
    device: str | None = None  # None when the target was never reached
    environment: dict[str, JsonValue] = {}
    form: str | None = None
    status: Status = "ok"
    reason: str | None = None
    swept: dict[str, str] = {}  # in words, what tells it from other targets of its runtime

    @property
    def label(self) -> str:
        return label_of(self.runtime, self.swept)


class Check(Record):
    """One way in which one output was compared. docs/method.md has the limit of each."""

    output: str
    measure: Open[Literal[Metric, Comparison]]
    value: Interval  # a metric's drop; else percent, or dB
    # A guard always holds. Of an output's other checks, the first that can see damage decides.
    is_guard: bool = False
    constant: float | None = None  # the value of a file that ignores its input, if it may pass
    part: str | None = None  # the class or position that it is of, or an agreement's metric


class Quality(Record):
    """How one variant's outputs compare with the labels, and with fp32's on the same target."""

    target: str
    runtime: str
    samples: int
    metric: Open[Metric] | None = None  # None if none can be measured, like `value` and `drop`
    value: float | None = None  # percent; an error is in the labels' own unit
    drop: Interval | None = None  # points lost, or the percent by which an error or perplexity grew
    agreement: float | None = None  # percent; None when no output names a class
    agreement_interval: Interval | None = None
    sqnr_db: float
    metrics: dict[str, float] = {}  # all that could be measured
    intervals: dict[str, Interval] = {}  # of those metrics that have one of their own
    outputs_db: dict[str, float] = {}  # the SQNR of each output
    change_count: ChangeCount | None = optional()  # of the main output, if it can be counted
    changed: tuple[Change, ...] = ()  # the first few
    pictures: tuple[str, ...] = ()  # the first few that a pipeline made: JPEGs in base 64
    checks: tuple[Check, ...] = ()  # the main output's first
    differences: tuple[Difference, ...] = ()  # a decoded task's largest, or greedy continuations


class Latency(Record):
    """Milliseconds a call. A percentile with too few samples behind it is None."""

    p50: float
    p90: float | None
    p95: float | None
    p99: float | None


class Noise(Record):
    """What else went on during the timing. Shares are of the time, on average."""

    other_cores: float = 0.0  # kept busy by other processes
    waiting: float = 0.0  # the share for which threads stood ready and had no core
    stolen: float = 0.0  # the share that a hypervisor or a quota took away
    repeated_rounds: int = 0


class Transfers(Record):
    """Milliseconds to copy one call's tensors, which an accelerator's latency leaves out."""

    to_device: float
    to_host: float


class DeviceState(Record):
    """What an accelerator's driver said while it was timed. None where it does not tell."""

    lowest_clock_mhz: int | None = None
    highest_clock_mhz: int | None = None
    throttled: tuple[str, ...] = ()  # why
    other_processes: int | None = None
    memory_bytes: int | None = None  # what loading and running this variant added


class Energy(Record):
    """All that the device drew while the variant ran without a pause, its idle draw included."""

    joules: Interval  # for each of the samples or tokens that the throughput counts
    watts: float
    source: Open[EnergySource]


class Measurement(Point):
    """One variant on one target at one point of the sweep. Only an `ok` one has figures."""

    target: str
    runtime: str
    status: Status
    reason: str | None = None
    file: str | None = None
    library: str | None = None  # the file of a tuned target's compiled code
    shapes: dict[str, tuple[int, ...]] = {}  # as they were fed
    output_shapes: dict[str, tuple[int, ...]] = {}  # as they came back
    # The outputs' shapes as onnxruntime infers them, with -1 for any size. Triton wants just these.
    inferred_shapes: dict[str, tuple[int, ...]] | None = optional()
    samples: int | None = None
    latency_ms: Latency | None = None
    latency_interval_ms: Interval | None = None  # of the median
    throughput: float | None = None  # samples a second or, in a phase, tokens
    throughput_interval: Interval | None = None
    speedup: Interval | None = None
    verdict: Verdict | None = None
    speedup_over_fp16: Interval | None = optional()  # where the preset fp16 ran in the same rounds
    load_ms: float | None = None
    first_call_ms: float | None = None
    peak_memory_bytes: int | None = None  # what loading and running added to the process
    noise: Noise | None = None
    raw_ms: tuple[tuple[tuple[float, ...], ...], ...] = ()  # by load, round and call
    dense_variant: str | None = None  # of a sparse one: that with the same number format
    sparsity_gain: Interval | None = None  # the speed-up over that
    transfers_ms: Transfers | None = None
    device_state: DeviceState | None = None
    energy: Energy | None = optional()  # only where a counter can be read
    observed: dict[str, JsonValue] = {}  # how it ran, such as whether a CUDA graph was captured
    # In a schedule's run, its time over that of what was timed in the same rounds.
    over_reference: Interval | None = None  # a fixed workload
    over_earlier: Interval | None = None  # its own last good file, in a confirming run
    earlier_ms: Interval | None = None  # that file's median
    # Those three, and this median, are of the rounds that nothing disturbed, in so many loads.
    # With 0 there were too few such rounds, and all count.
    calm_ms: Interval | None = None
    calm_loads: int | None = None


class Finding(Record):
    code: str
    target: str
    message: str
    evidence: dict[str, JsonValue] = {}
    remedy: str
    explains_ms: float | None = None  # of one call; findings are ranked by it
    spec: dict[str, JsonValue] | None = None  # a whole spec that tries the remedy


class Kernel(Record):
    """One thing that the runtime executed, after its fusions."""

    operator: str  # in the runtime's own words
    node: str | None  # the node of the file that it stands for, if any
    work: Open[Work]
    precision: str
    device: str
    ms: float
    sparse: Open[SparseUse] | None = (
        None  # None where that is not known, or there are no such kernels
    )
    tuned: bool | None = None  # None on a runtime that cannot be tuned
    packed: bool | None = optional()  # whether it reads block-wise weights as they are stored


class LayerTime(Record):
    """A convolution or MatMul, with its conversions and the work up to the next one."""

    layer: str
    weights: Open[Literal["integer", "float"]] | None  # as the file stores them, if it has any
    sparse: bool = False  # whether they have the 2:4 pattern
    kernels: tuple[Kernel, ...]

    @property
    def ms(self) -> float:
        return sum(kernel.ms for kernel in self.kernels)

    @property
    def product(self) -> Kernel | None:
        """The kernel that does the layer's own arithmetic."""
        products = (kernel for kernel in self.kernels if kernel.work in ("integer", "float"))
        return max(products, key=lambda kernel: kernel.ms, default=None)

    @property
    def is_packed(self) -> bool:
        return any(kernel.packed for kernel in self.kernels)

    def ms_of(self, *works: Work) -> float:
        return sum(kernel.ms for kernel in self.kernels if kernel.work in works)


class Profile(Point):
    """Where one call's time goes. Times are scaled so that they add up to the measured median."""

    target: str = ""
    layers: tuple[LayerTime, ...]
    batch_norms: dict[str, str] = {}  # node that ran on its own: why

    @property
    def ms(self) -> float:
        return sum(layer.ms for layer in self.layers)

    def ms_of(self, *works: Work) -> float:
        return sum(layer.ms_of(*works) for layer in self.layers)


class LayerError(Record):
    """SQNRs on a few calibration samples. None where there was no way, or no time, to measure."""

    layer: str
    so_far_db: float | None  # of this layer's output, with all layers changed
    alone_db: float | None  # of the model's output, with only this layer changed


class SearchTrial(Record):
    """A candidate that a search tried, on calibration samples and with a brief timing."""

    description: str
    speedup: float
    drop: float | None
    agreement: float | None
    sqnr_db: float
    kept: bool  # whether it kept the accuracy
    chosen: bool


class FinetunedPart(Record):
    """Layers that were trained together. SQNRs are of their output, on held-out samples."""

    layers: tuple[str, ...]
    weight_bits: int | None = None
    iterations: int
    before_db: float
    after_db: float  # of the best state, which is the one that was kept
    ending: Open[Ending]
    losses: tuple[float, ...]  # on the training samples, at even steps

    @property
    def improved(self) -> bool:
        return self.after_db > self.before_db


class Fit(Record):
    """How closely a trained model follows fp32, on samples that it learned from and on others."""

    learned_from: int  # samples
    unused: int  # further ones, which its settings or its budget left out
    set_aside: int
    learned_db: float
    set_aside_db: float


class StepReport(Record):
    """What one step of a recipe did."""

    step: str
    changed: tuple[str, ...] = ()  # layers
    skipped: dict[str, str] = {}  # layer: why it was left alone
    partly: dict[str, str] = {}  # changed layer: why its activations stay in float
    weight_share: float = 0.0  # of all layers' weights, the fraction in the changed ones
    weight_bits: dict[str, int] = {}  # of each layer that it stored in blocks
    notes: tuple[str, ...] = ()
    errors: tuple[LayerError, ...] = ()  # of the changed layers, in the order in which they run
    overflowing: dict[str, float] = {}  # tensor too large for fp16: the largest value seen
    trials: tuple[SearchTrial, ...] = ()
    parts: tuple[FinetunedPart, ...] = ()
    fit: Fit | None = None
    quality: tuple[Quality, ...] = ()  # of the model as it stood after this step, by target


class VariantResult(Record):
    name: str
    status: Status
    reason: str | None = None
    file: str | None = None  # in the first target's form, like `size_bytes`
    size_bytes: int | None = None
    bits_per_weight: float | None = None  # of a language model: the whole file's
    steps: tuple[StepReport, ...] = ()
    # By target, for those that needed it built in another form than `steps` tell of.
    steps_elsewhere: dict[str, tuple[StepReport, ...]] | None = optional()
    quality: tuple[Quality, ...] = ()
    measurements: tuple[Measurement, ...] = ()  # for each target, in the order of the sweep
    profiles: tuple[Profile, ...] = ()
    findings: tuple[Finding, ...] = ()

    def steps_on(self, target: str) -> tuple[StepReport, ...]:
        return (self.steps_elsewhere or {}).get(target, self.steps)

    def quality_on(self, target: str) -> Quality | None:
        return next((quality for quality in self.quality if quality.target == target), None)

    def profile_at(self, target: str, point: Point) -> Profile | None:
        profiles = (each for each in self.profiles if each.target == target)
        return next((each for each in profiles if each.point == point.point), None)


class Recommendation(Point):
    """Its point is the one that it goes by."""

    variant: str
    target: str
    confirmed: bool
    why: str  # one sentence
    more_samples: int | None = None  # about how many would settle the accuracy


class BestThroughput(Point):
    """The most samples a second within the latency limit, at the accuracy asked for."""

    variant: str
    target: str
    throughput: float
    latency_ms: float  # p95 or, with too few calls for that, the slowest call
    why: str


class DataUse(Record):
    """Which samples did what."""

    name: str | None  # None when the inputs were random
    random: bool
    scored: int
    calibration_name: str | None
    calibrated: int
    fingerprint: str | None = None  # equal where the same stored samples were scored


class Limits(Record):
    """The accuracy to keep. Every output is held to one of these."""

    max_drop: float
    min_agreement: float
    min_sqnr_db: float
    max_kl: float | None = optional()  # None: MAX_KL

    @property
    def most_kl(self) -> float:
        return MAX_KL if self.max_kl is None else self.max_kl


class Deployment(Record):
    """How the run fed the model and read its outputs, for a bundle to do the same."""

    task: dict[str, JsonValue]  # its "module" is a script of `quantbench.portable`
    preprocessing: dict[str, JsonValue] = {"module": "arrays"}  # and this one's, of its inputs
    inputs: dict[str, dict[str, JsonValue]] = {}  # how one sample becomes each
    output_batch_axes: dict[str, int] = {}  # those that are not 0
    fixed_batch: int | None = None
    is_unchecked: bool = False  # whether the run itself never used that preprocessing
    brought: dict[str, ModelSummary] = {}  # by variant: a file made elsewhere has its own inputs


class Result(Record):
    format: Literal[1] = 1
    version: str
    created_at: datetime
    model_name: str
    model: ModelSummary
    data: DataUse
    limits: Limits
    spec: dict[str, JsonValue]  # plain, so that a result outlives changes to the Spec class
    notes: tuple[str, ...] = ()
    targets: tuple[Target, ...]
    variants: tuple[VariantResult, ...]
    recommendation: Recommendation | None  # None when fp32 ran on no target
    best_throughput: BestThroughput | None = None  # None without a limit, or if nothing meets it
    files: dict[str, str] = {}  # every file under variants/, with its SHA-256
    classes: tuple[str, ...] = ()
    samples: dict[int, Sample] = {}  # those whose answer some variant changed, or the prompts
    workload: Open[WorkloadName] = "inference"
    imported_from: str | None = None  # the tool that measured it, if quantbench did not
    commit: str | None = None  # of the user's own code, like `labels` as the user gave it
    labels: dict[str, str] = {}
    note: str | None = optional()  # the user's own, on a server
    tuning: tuple[TuningStatus, ...] = ()
    judged: str | None = None  # what each output was taken for and held to, and why
    deployment: Deployment | None = optional()  # None from an earlier release

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Open a folder that a run wrote, or the result.json in it."""
        given = Path(path).expanduser()
        file = given / "result.json" if given.is_dir() else given
        try:  # PowerShell redirects into UTF-16
            result = cls.model_validate_json(decode(file.read_bytes()))
        except OSError as error:
            raise BadInput(f"Cannot read '{file}': {error.strerror}.", _GIVE_A_RESULT) from error
        except ValidationError as error:
            raise BadInput(f"'{path}' is no result of quantbench.", _GIVE_A_RESULT) from error
        vars(result)["folder"] = file.absolute().parent
        return result

    @cached_property
    def folder(self) -> Path | None:
        """Where its files are, if it was loaded. It is no field, so it is never written."""
        return None

    def file(self, variant: str | None = None) -> str:
        """The name of the file that was timed on the recommended target, such as
        "variants/int8.onnx". Without a variant, it is the recommended one's."""
        best, names = self.recommendation, {x.name.lower(): x for x in self.variants}
        if variant is None and best is None:
            raise BadInput("This run recommends no variant.", "Name the one that you want.")
        wanted = variant or (best.variant if best else "")
        if (found := names.get(wanted.lower())) is None:
            raise BadInput(f"This run has no variant '{wanted}'.", suggest(wanted, names))
        there = [x for x in found.measurements if best and x.target == best.target]
        timed = next(
            (x for x in there if best and x.point == best.point), there[0] if there else None
        )
        if (name := (timed and timed.file) or found.file) is None:
            raise QuantbenchError(f"'{found.name}' has no file.", found.reason or "")
        return name

    def path(self, variant: str | None = None) -> Path:
        """Where that file is."""
        name = self.file(variant)
        if self.folder is None:
            raise NotFound(
                "This result was not loaded from a folder.",
                f"If it is a server's, save '{name}' with Client.download.",
            )
        if not (self.folder / name).is_file():
            raise NotFound(
                f"There is no file '{self.folder / name}'.",
                "Keep result.json beside its variants folder.",
            )
        return self.folder / name

    def target(self, target_id: str) -> Target:
        return {target.id: target for target in self.targets}[target_id]

    def variant(self, name: str) -> VariantResult:
        return {variant.name: variant for variant in self.variants}[name]

    @property
    def recommended(self) -> Measurement | None:
        """The measurement that the recommendation goes by."""
        if not (best := self.recommendation):
            return None
        own = self.variant(best.variant).measurements
        return next((x for x in own if (x.target, x.point) == (best.target, best.point)), None)

    @property
    def failure(self) -> str | None:
        """Why the run as a whole failed: without the baseline, nothing can be compared."""
        baseline = self.variant(BASELINE)
        if baseline.status == "failed":
            return baseline.reason
        if any(each.status == "ok" for each in baseline.measurements):
            return None
        return next((x.reason for x in baseline.measurements if x.status == "failed"), None)

    @property
    def has_energy(self) -> bool:
        return any(each.energy for variant in self.variants for each in variant.measurements)

    def rows(self) -> list[dict[str, object]]:
        """One for each variant on each target at each point, as pandas.DataFrame takes them."""
        return [
            row_of(self, variant, timed)
            for variant in self.variants
            for timed in variant.measurements
        ]

    def _repr_html_(self) -> str:
        return str(import_module(_DISPLAY).as_html(self))

    def _ipython_display_(self) -> None:
        import_module(_DISPLAY).show(self)

    def __str__(self) -> str:
        return str(import_module(_DISPLAY).as_text(self))

    def __repr__(self) -> str:
        """Briefly, since a notebook stores it, and the raw timings alone can be megabytes."""
        answer = self.recommendation.why if self.recommendation else self.failure
        return f"<Result of {self.model_name!r}: {answer}>"
