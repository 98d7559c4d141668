"""The measure job: examine, time and profile every variant on one target."""

import statistics
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from quantbench.analysis.profiles import worth_explaining
from quantbench.analysis.speed import measurement_of
from quantbench.errors import QuantbenchError, Unsupported
from quantbench.planning.builds import autocasts, needs_calibration, runs_files
from quantbench.planning.dag import Job, Outcome
from quantbench.planning.request import RunRequest
from quantbench.schema.evidence import BatchScan, Built, Measured, Observed, Series
from quantbench.schema.kernel_tuning import ExtractedTasks, TuningHistory
from quantbench.schema.options.steps import BASELINE
from quantbench.schema.options.targets import PlannedTarget, is_torch
from quantbench.schema.result import Point, Profile
from quantbench.schema.samples import Sample
from quantbench.schema.spec import Variant
from quantbench_workers.data.splits import calibration_samples, count_overlap, scoring_samples
from quantbench_workers.devices.cpu import usable_cores
from quantbench_workers.devices.discovery import gauges_of
from quantbench_workers.devices.lock import holding
from quantbench_workers.measure.controls import earlier_files, reference_workload
from quantbench_workers.measure.decoders.bandwidth import bytes_a_second
from quantbench_workers.measure.decoders.evaluator import DecoderEvaluator
from quantbench_workers.measure.evaluator import Evaluated, Evaluator
from quantbench_workers.measure.runtime_context import RuntimeContext, context_for
from quantbench_workers.measure.timed_variant import TimedVariant
from quantbench_workers.measure.timing import time_variants
from quantbench_workers.process import progress
from quantbench_workers.process.child import Helper
from quantbench_workers.runtimes.profiling import profile_file, scan_batch_sizes
from quantbench_workers.runtimes.registry import Available, Unavailable, probe
from quantbench_workers.scoring.scorer import PICTURES_KEPT
from quantbench_workers.workspace import Workspace

_SHORT_CALL_MS = 2.0  # in a longer one, a fixed cost of the runtime cannot be the most

_ByVariant = dict[str, tuple[Series, ...]]


def measure_target(
    label: str,
    request: RunRequest,
    outcomes: Mapping[str, Outcome],
    workspace: Workspace,
    tuning: TuningHistory | None = None,
) -> Measured:
    planned = next(each for each in request.spec.targets if each.label == label)
    if objection := request.workload.objection_to(planned):
        return Measured(unavailable=objection)
    context = _context_for(planned, request, workspace)
    if tuning:
        context = replace(context, runtime=context.runtime.tuned(_best_schedules(tuning, outcomes)))
    hold = partial(holding, workspace.lock_dir, [card.uuid for card in context.cards])
    with context.importing_once(), Helper(context.env) as helper:
        with hold(to_time=False), context.briefly(helper) as prober:
            found = prober.call(probe, planned.runtime)
        if isinstance(found, Unavailable):
            return Measured(unavailable=found.reason)
        if planned.is_tuned and not tuning:
            why = outcomes.get(Job(kind="survey", subject=planned.runtime).key, Outcome()).failure
            return Measured(unavailable=f"It could not be tuned. {why or ''}".strip())
        if 0 < len(context.cards) < planned.devices:
            return Measured(
                unavailable=f"It needs {planned.devices} devices, and has {len(context.cards)}."
            )
        with hold(to_time=True):
            bench = _Bench(context, request, workspace, helper, planned)
            variants = bench.observe(found, outcomes)
            samples, overlap, calibrated, tokens = {}, 0, None, None
            with suppress(QuantbenchError):  # the variants' own failures say what is wrong
                samples = _samples_to_show(variants, request, workspace)
                overlap = count_overlap(request, workspace)
                if request.workload.language:
                    tokens = scoring_samples(request, workspace).digest()
                if request.workload.language and needs_calibration(request):
                    calibrated = calibration_samples(request, workspace).count
    is_off = planned.options.get("sparsity") == "disable"
    return Measured(
        device=found.device,
        form=found.form.name,
        options={**found.options, **context.common.options},
        environment=found.environment | ({"sparse_kernels": False} if is_off else {}),
        variants=variants,
        reference=bench.reference,
        baseline_elsewhere=bench.baseline_elsewhere,
        bytes_a_second=bench.bytes_a_second,
        calibrated=calibrated,
        scored_tokens=tokens,
        samples=samples,
        also_calibrated=overlap,
        tuning=tuning and tuning.status,
    )


def _best_schedules(
    tuning: TuningHistory, outcomes: Mapping[str, Outcome]
) -> dict[str, str | None]:
    survey = outcomes[Job(kind="survey", subject=tuning.status.runtime).key].output
    assert isinstance(survey, ExtractedTasks)
    best_ms = {task.key: task.untuned_ms for task in survey.tasks}
    schedules: dict[str, str | None] = {}
    for trial in (*tuning.earlier, *tuning.own):
        if trial.ms:
            schedules.setdefault(trial.task, None)
            if trial.trace and trial.ms < best_ms[trial.task]:
                schedules[trial.task], best_ms[trial.task] = trial.trace, trial.ms
    return schedules


def _context_for(
    planned: PlannedTarget, request: RunRequest, workspace: Workspace
) -> RuntimeContext:
    if is_torch(planned.runtime):
        options = planned.options | {"autocast": autocasts(request, planned)}
        planned = planned.model_copy(update={"options": options})
    context = context_for(planned, workspace)
    return replace(context, common=replace(context.common, workload=request.workload))


def _samples_to_show(
    variants: Mapping[str, Observed], request: RunRequest, workspace: Workspace
) -> dict[int, Sample]:
    if asked := request.workload.prompts:
        seed = request.spec.seed
        return {
            row: Sample(
                name=f"seed {seed + row}", text=asked.prompts[row // asked.images_per_prompt]
            )
            for row in range(min(asked.images, PICTURES_KEPT))
        }
    changed = {
        x.sample for variant in variants.values() if variant.score for x in variant.score.changed
    }
    return scoring_samples(request, workspace).shown(changed)


class _Bench:
    def __init__(
        self,
        context: RuntimeContext,
        request: RunRequest,
        workspace: Workspace,
        helper: Helper,
        planned: PlannedTarget,
    ) -> None:
        self._context, self._request, self._label = context, request, planned.label
        self._runtime, self._runs_files = planned.runtime, runs_files(request, planned)
        self.reference: tuple[Series, ...] = ()
        self.baseline_elsewhere: tuple[Series, ...] = ()
        self.bytes_a_second: dict[int, float] = {}
        self._workspace, self._helper = workspace, helper
        self._samples = scoring_samples(request, workspace)
        self._points = request.workload.points(request.spec, usable_cores())
        # A model that takes none of the sizes asked for is also timed at its own.
        fixed, sweep = self._samples.binding.fixed_batch, request.spec.sweep
        if fixed and fixed not in sweep.batch_sizes:
            own = sweep.model_copy(update={"batch_sizes": (fixed,)})
            self._points += own.points(usable_cores())

    def observe(self, found: Available, outcomes: Mapping[str, Outcome]) -> dict[str, Observed]:
        # Before ours start: in a container, their ids cannot be told from anyone else's.
        others = gauges_of(self._context.cards[0]).processes if self._context.cards else None
        evaluator = (DecoderEvaluator if self._request.workload.language else Evaluator)(
            self._context, found, self._request, self._samples, self._workspace, self._helper
        )
        evaluated: dict[str, Evaluated] = {}
        observed: dict[str, Observed] = {}
        for variant in self._request.spec.variants:
            name, precision = variant.name, variant.plain_precision
            try:
                if BASELINE in observed:
                    raise Unsupported(f"There is nothing to compare it with: {BASELINE} failed.")
                if objection := evaluator.objection_to(variant):
                    observed[name] = Observed(status="skipped", reason=objection)
                elif self._runs_files:
                    built = built_of(variant, self._runtime, outcomes)
                    evaluated[name] = evaluator.evaluate(variant, built, self._points)
                elif precision:
                    evaluated[name] = evaluator.evaluate_as_it_came(name, precision, self._points)
                else:
                    observed[name] = Observed(status="skipped", reason=self._why_only_plain())
            except QuantbenchError as error:
                observed[name] = Observed(status="failed", reason=str(error))
        if BASELINE not in evaluated:
            return observed
        series, earlier = self._time(evaluated, others)
        for name, points in _worth_profiling(series).items():
            seen = {
                "series": series[name],
                "profiles": self._profile(name, evaluated[name], points),
            }
            seen["earlier_series"] = earlier.get(name, ())
            observed[name] = evaluated[name].observed.model_copy(update=seen)
        if self._request.workload.language:
            return self._with_a_decoders_context(observed)
        scan = self._scan(evaluated[BASELINE], series[BASELINE])
        observed[BASELINE] = observed[BASELINE].model_copy(update={"scan": scan})
        return observed

    def _with_a_decoders_context(self, observed: dict[str, Observed]) -> dict[str, Observed]:
        if self._context.runtime.is_on_host:
            with suppress(QuantbenchError):  # the timings stand without it
                for threads in {point.threads or 1 for point in self._points}:
                    self.bytes_a_second[threads] = self._helper.call(bytes_a_second, threads)
        if self._context.runtime.loads_onnx:
            return observed
        self.baseline_elsewhere = observed[BASELINE].series
        reason = (
            f"{self._label} loads only GGUF files. They are scored against {BASELINE} on "
            "onnxruntime-cpu, and timed in the same rounds as that."
        )
        return observed | {BASELINE: Observed(status="skipped", reason=reason)}

    def _why_only_plain(self) -> str:
        if self._request.workload.runs_graph:
            return "Autocast gives only fp16 and bf16. Set autocast: false to run its own file."
        return f"For {self._request.workload.name}, the variants are {BASELINE}, fp16 and bf16."

    def _time(
        self, evaluated: Mapping[str, Evaluated], other_processes: int | None
    ) -> tuple[_ByVariant, _ByVariant]:
        """Their series, and those of their earlier files."""
        spec, controls = self._request.spec, self._request.controls
        timed_variants = {
            name: TimedVariant(self._context, each.files, self._samples)
            for name, each in evaluated.items()
        }
        timed = list(evaluated[BASELINE].files)
        fixed = [reference_workload(self._context, timed, self._workspace)] if controls else []
        wanted = [
            each
            for each in (controls.earlier if controls and self._runs_files else ())
            if each.target == self._label and each.point in timed
        ]
        present = {name: file for name, each in evaluated.items() for file in each.files.values()}
        earlier = earlier_files(wanted, present, self._context, self._samples, self._workspace)
        everyone = [*timed_variants.values(), *fixed, *earlier.values()]
        time_variants(everyone, self._points, spec.timing, spec.seed)
        self.reference = tuple(each.series(point) for each in fixed for point in timed)
        own = {
            name: tuple(
                self._series(timed_variants[name], point, other_processes)
                if point in each.files
                else Series(point=point, status="skipped", reason=each.why_untimed)
                for point in self._points
            )
            for name, each in evaluated.items()
        }
        return own, {name: tuple(map(each.series, each.points)) for name, each in earlier.items()}

    def _series(self, variant: TimedVariant, point: Point, others: int | None) -> Series:
        series = variant.series(point, others)
        if series.status != "ok" or not (path := variant.library(point)):
            return series
        kept = self._workspace.store.add_all(path.name, {path.name: path})
        return series.model_copy(update={"library": kept})

    def _profile(self, name: str, evaluated: Evaluated, points: list[Point]) -> tuple[Profile, ...]:
        profiles, runtime = [], self._context.runtime
        for point in points if runtime.has_profiler(self._context.common) else ():
            progress.report(f"Profiling {name}")
            model, scratch = evaluated.files[point], self._workspace.new_folder()
            setup = self._context.setup_at(point, model, self._samples)
            # The timings stand without it.
            with suppress(QuantbenchError), self._context.briefly(self._helper) as helper:
                arguments = model.path, setup, point, self._samples.fed_to(model.inputs), scratch
                profiles.append(helper.call(profile_file, runtime, *arguments))
        return tuple(profiles)

    def _scan(self, evaluated: Evaluated, series: tuple[Series, ...]) -> BatchScan | None:
        timed = {
            each.point: statistics.median(each.loads[0][0].calls_ms)
            for each in series
            if each.status == "ok"
        }
        if self._context.runtime.fixes_shapes:
            return BatchScan.of_sweep(timed.items())
        smallest = min(timed, key=lambda point: point.batch_size, default=None)
        if smallest is None or timed[smallest] > _SHORT_CALL_MS:
            return None
        own_size = self._samples.binding.natural_batch
        # If the batch was freed, that copy is the file of every other size.
        file = evaluated.files[min(evaluated.files, key=lambda point: point.batch_size == own_size)]
        setup = self._context.setup_at(smallest, file, self._samples)
        with suppress(QuantbenchError):
            return self._helper.call(
                scan_batch_sizes, self._context.runtime, file.path, setup, smallest, self._samples
            )
        return None


def built_of(variant: Variant, runtime: str, outcomes: Mapping[str, Outcome]) -> Built | None:
    """None for a variant that needed no building."""
    if not variant.steps:
        return None
    outcome = outcomes.get(Job(kind="build", subject=variant.name).key, Outcome())
    if not isinstance(outcome.output, Built):
        raise QuantbenchError(outcome.failure or "It was not built.")
    if isinstance(built := outcome.output.for_runtime(runtime), str):
        raise Unsupported(built)
    return built


def _worth_profiling(series: Mapping[str, tuple[Series, ...]]) -> dict[str, list[Point]]:
    """By variant: its first point, and the one that its findings explain. fp32 gets them all."""
    points: dict[str, list[Point]] = {}
    for name, own in series.items():
        pairs = zip(own, series[BASELINE], strict=True)
        timed = [measurement_of(*pair, "", "", None) for pair in pairs if pair[0].status == "ok"]
        focus = None if name == BASELINE else worth_explaining(timed)
        points[name] = list(dict.fromkeys(each.point for each in [*timed[:1], focus] if each))
    wanted = {point for own in points.values() for point in own}
    points[BASELINE] = [x.point for x in series[BASELINE] if x.status == "ok" and x.point in wanted]
    return points
