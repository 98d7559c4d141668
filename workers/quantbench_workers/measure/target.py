"""The measure job: examine, time and profile every variant on one target."""

import statistics
from collections.abc import Mapping
from contextlib import suppress

from quantbench.analysis.profiles import worth_explaining
from quantbench.analysis.speed import measurement_of
from quantbench.errors import QuantbenchError, Unsupported
from quantbench.evidence import BatchScan, Built, Measured, Observed, Series
from quantbench.jobs.graph import Job, Outcome
from quantbench.jobs.request import RunRequest
from quantbench.result import Point, Profile
from quantbench.spec import Variant
from quantbench.steps import BASELINE
from quantbench_workers import progress
from quantbench_workers.child import Helper
from quantbench_workers.data.uses import count_overlap, scoring_samples
from quantbench_workers.device_lock import device_lock
from quantbench_workers.measure.contestant import Contestant
from quantbench_workers.measure.examine import Examined, Examiner
from quantbench_workers.measure.profiling import profile_file, scan_batch_sizes
from quantbench_workers.measure.timing import time_variants
from quantbench_workers.runtimes import RUNTIMES, Available, Unavailable, probe
from quantbench_workers.runtimes.base import Runtime
from quantbench_workers.runtimes.host import usable_cores
from quantbench_workers.workspace import Workspace

_SHORT_CALL_MS = 2.0  # in a longer one, a fixed cost of the runtime cannot be the most


def measure_target(
    runtime_name: str, request: RunRequest, outcomes: Mapping[str, Outcome], workspace: Workspace
) -> Measured:
    with Helper() as helper:
        with device_lock(workspace.lock_dir, exclusive=False):
            found = helper.call(probe, runtime_name)
        if isinstance(found, Unavailable):
            return Measured(unavailable=found.reason)
        runtime, kind = RUNTIMES[runtime_name], request.model.summary.kind
        if kind not in runtime.model_kinds:
            return Measured(unavailable=f"{runtime_name} does not take {kind} models.")
        with device_lock(workspace.lock_dir, exclusive=True):
            variants = _Bench(runtime, request, workspace, helper).observe(found, outcomes)
            changed = {
                x.sample for each in variants.values() if each.score for x in each.score.changed
            }
            samples, overlap = {}, 0
            with suppress(QuantbenchError):  # the variants' own failures say what is wrong
                samples = scoring_samples(request, workspace).shown(changed)
                overlap = count_overlap(request, workspace)
    return Measured(
        device=found.device,
        form=found.form.name,
        options=found.options,
        environment=found.environment,
        variants=variants,
        samples=samples,
        also_calibrated=overlap,
    )


class _Bench:
    def __init__(
        self, runtime: Runtime, request: RunRequest, workspace: Workspace, helper: Helper
    ) -> None:
        self._runtime, self._request = runtime, request
        self._workspace, self._helper = workspace, helper
        self._samples = scoring_samples(request, workspace)
        self._points = request.spec.sweep.points(usable_cores())
        # A model that takes none of the sizes asked for is also timed at its own.
        fixed, sweep = self._samples.feeding.fixed_batch, request.spec.sweep
        if fixed and fixed not in sweep.batch_sizes:
            own = sweep.model_copy(update={"batch_sizes": (fixed,)})
            self._points += own.points(usable_cores())

    def observe(self, found: Available, outcomes: Mapping[str, Outcome]) -> dict[str, Observed]:
        examiner = Examiner(
            self._runtime, found, self._request, self._samples, self._workspace, self._helper
        )
        examined: dict[str, Examined] = {}
        observed: dict[str, Observed] = {}
        for variant in self._request.spec.variants:
            try:
                if BASELINE in observed:
                    raise Unsupported(f"There is nothing to compare it with: {BASELINE} failed.")
                built = _built(variant, outcomes)
                examined[variant.name] = examiner.examine(variant, built, self._points)
            except QuantbenchError as error:
                observed[variant.name] = Observed(status="failed", reason=str(error))
        if BASELINE not in examined:
            return observed
        series = self._time(examined)
        for name, points in _worth_profiling(series).items():
            seen = {"series": series[name], "profiles": self._profile(name, examined[name], points)}
            observed[name] = examined[name].observed.model_copy(update=seen)
        scan = self._scan(examined[BASELINE], series[BASELINE])
        observed[BASELINE] = observed[BASELINE].model_copy(update={"scan": scan})
        return observed

    def _time(self, examined: Mapping[str, Examined]) -> dict[str, tuple[Series, ...]]:
        spec = self._request.spec
        contestants = {
            name: Contestant(self._runtime, each.files, self._samples)
            for name, each in examined.items()
        }
        time_variants(list(contestants.values()), self._points, spec.timing, spec.seed)
        return {
            name: tuple(
                contestants[name].series(point)
                if point in each.files
                else Series(point=point, status="skipped", reason=each.why_untimed)
                for point in self._points
            )
            for name, each in examined.items()
        }

    def _profile(self, name: str, examined: Examined, points: list[Point]) -> tuple[Profile, ...]:
        progress.report(f"Profiling {name}")
        profiles = []
        for point in points:
            file, scratch = examined.files[point], self._workspace.new_folder()
            with suppress(QuantbenchError):  # the timings stand without it
                profiles.append(
                    self._helper.call(
                        profile_file, self._runtime, file, point, self._samples, scratch
                    )
                )
        return tuple(profiles)

    def _scan(self, examined: Examined, series: tuple[Series, ...]) -> BatchScan | None:
        timed = (each for each in series if each.status == "ok")
        smallest = min(timed, key=lambda each: each.point.batch_size, default=None)
        if smallest is None or statistics.median(smallest.loads[0][0].calls_ms) > _SHORT_CALL_MS:
            return None
        own_size = self._samples.feeding.natural_batch
        # If the batch was freed, that copy is the file of every other size.
        file = examined.files[min(examined.files, key=lambda point: point.batch_size == own_size)]
        with suppress(QuantbenchError):
            return self._helper.call(
                scan_batch_sizes, self._runtime, file, smallest.point, self._samples
            )
        return None


def _built(variant: Variant, outcomes: Mapping[str, Outcome]) -> Built | None:
    """None for a variant that needed no building."""
    if not variant.steps:
        return None
    outcome = outcomes[Job(kind="build", subject=variant.name).key]
    if not isinstance(outcome.output, Built):
        raise QuantbenchError(outcome.failure or "It was not built.")
    return outcome.output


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
