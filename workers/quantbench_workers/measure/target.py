"""The measure job: export, score and time every variant on one target."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from quantbench.errors import QuantbenchError, Unsupported
from quantbench.evidence import Built, Measured, Observed, Point, Retrial, Score, Series
from quantbench.jobs.graph import Job, Outcome
from quantbench.jobs.request import RunRequest
from quantbench.spec import Variant
from quantbench.steps import BASELINE
from quantbench_workers import progress
from quantbench_workers.child import Child
from quantbench_workers.compress.files import VariantFile, file_as_brought, file_from_draft
from quantbench_workers.data.samples import Samples
from quantbench_workers.data.uses import scoring_samples
from quantbench_workers.device_lock import device_lock
from quantbench_workers.measure.hosted import HostedVariant
from quantbench_workers.measure.timing import time_variants
from quantbench_workers.runtimes import RUNTIMES, Available, Unavailable, probe
from quantbench_workers.runtimes.base import Runtime
from quantbench_workers.runtimes.host import usable_cores
from quantbench_workers.workspace import Workspace


@dataclass(frozen=True)
class _Scored:
    observed: Observed
    path: Path
    untimed: str | None  # why its timing would say nothing


def measure_target(
    runtime_name: str, request: RunRequest, outcomes: Mapping[str, Outcome], workspace: Workspace
) -> Measured:
    with Child() as child:
        found = child.call(probe, runtime_name)
    if isinstance(found, Unavailable):
        return Measured(unavailable=found.reason)
    runtime, kind = RUNTIMES[runtime_name], request.model.summary.kind
    if kind not in runtime.model_kinds:
        return Measured(unavailable=f"{runtime_name} does not take {kind} models.")
    with device_lock(workspace.lock_dir, exclusive=True):
        variants = _Bench(runtime, found, request, workspace).observe(outcomes)
    return Measured(
        device=found.device,
        form=found.form.name,
        options=found.options,
        environment=found.environment,
        variants=variants,
    )


class _Bench:
    def __init__(
        self, runtime: Runtime, found: Available, request: RunRequest, workspace: Workspace
    ) -> None:
        self._runtime, self._found = runtime, found
        self._request, self._workspace = request, workspace
        self._samples = scoring_samples(request, workspace)
        self._reference = workspace.new_folder() / "outputs"

    def observe(self, outcomes: Mapping[str, Outcome]) -> dict[str, Observed]:
        scored: dict[str, _Scored] = {}
        failed: dict[str, Observed] = {}
        for variant in self._request.spec.variants:
            try:
                if BASELINE in failed:
                    raise Unsupported(f"There is nothing to compare it with: {BASELINE} failed.")
                scored[variant.name] = self._examine(variant, _built(variant, outcomes))
            except QuantbenchError as error:
                failed[variant.name] = Observed(status="failed", reason=str(error))
        series = self._time(scored)
        return failed | {
            name: each.observed.model_copy(update={"series": series[name]})
            for name, each in scored.items()
        }

    def _examine(self, variant: Variant, built: Built | None) -> _Scored:
        form, workspace, name = self._found.form, self._workspace, variant.name
        if built:
            progress.report(f"Exporting {name}")
            file = file_from_draft(built.draft, form, workspace)
        else:
            file = file_as_brought(self._request.brought.get(name, self._request.model), workspace)
        path, untimed = self._checkout(file), None
        score = self._score(name, path)
        if built and built.float_format not in (None, *form.float_formats):
            untimed = (
                f"This target cannot compute in {built.float_format}, so the format was emulated: "
                "its accuracy is real, but a timing would not be its speed."
            )
            if built.float_format in form.accepted_float_formats:
                twin = file_from_draft(built.draft, form.emulating(), workspace)
                score = self._score(name, self._checkout(twin))
        retrial = None
        if (exact := self._found.against_saturation) and self._may_saturate(variant):
            retrial = Retrial(options=exact, score=self._score(name, path, exact))
        observed = Observed(
            file=file.manifest, size_bytes=file.size_bytes, score=score, without_saturation=retrial
        )
        return _Scored(observed, path, untimed)

    def _may_saturate(self, variant: Variant) -> bool:
        chosen_widths = (step.quantize.weight_bits for step in variant.steps if step.quantize)
        return variant.is_brought or 8 in chosen_widths

    def _checkout(self, file: VariantFile) -> Path:
        return self._workspace.store.checkout(file.manifest, self._workspace.new_folder())

    def _score(self, name: str, path: Path, options: Mapping[str, str] | None = None) -> Score:
        how = HostedVariant.record_outputs if name == BASELINE else HostedVariant.compare_outputs
        with self._load(path, usable_cores(), options) as child:
            return child.call_hosted(how, self._reference, f"Scoring {name}")

    def _time(self, scored: Mapping[str, _Scored]) -> dict[str, tuple[Series, ...]]:
        spec = self._request.spec
        points = _points(self._request, self._samples)
        fixed = self._samples.feeding.fixed_batch
        possible = [point for point in points if fixed in (None, point.batch_size)]
        loaders = {
            name: partial(self._load, each.path)
            for name, each in scored.items()
            if not each.untimed
        }
        timed = time_variants(loaders, possible, spec.timing, spec.seed)
        not_possible = (
            f"The model only takes a batch of {fixed}. "
            "Export it with a dynamic batch axis to time other sizes."
        )
        return {
            name: tuple(
                timed.get(name, {}).get(point)
                or Series(point=point, status="skipped", reason=each.untimed or not_possible)
                for point in points
            )
            for name, each in scored.items()
        }

    def _load(self, path: Path, threads: int, options: Mapping[str, str] | None = None) -> Child:
        child = Child()
        try:
            child.host(HostedVariant, self._runtime, path, threads, options or {}, self._samples)
        except BaseException:
            child.close()
            raise
        return child


def _built(variant: Variant, outcomes: Mapping[str, Outcome]) -> Built | None:
    """None for a variant that needed no building."""
    if not variant.steps:
        return None
    outcome = outcomes[Job(kind="build", subject=variant.name).key]
    if not isinstance(outcome.output, Built):
        raise QuantbenchError(outcome.failure or "It was not built.")
    return outcome.output


def _points(request: RunRequest, samples: Samples) -> list[Point]:
    sweep, fixed = request.spec.sweep, samples.feeding.fixed_batch
    # A model that takes none of the sizes asked for is still timed at its own.
    own_size = [fixed] if fixed and fixed not in sweep.batch_sizes else []
    return [
        Point(batch_size=batch_size, threads=threads, concurrency=concurrency)
        for batch_size in [*sweep.batch_sizes, *own_size]
        for threads in sweep.threads or [usable_cores()]
        for concurrency in sweep.concurrency
    ]
