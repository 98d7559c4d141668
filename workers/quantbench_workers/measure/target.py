"""The measure job: export, score and time every variant on one target."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from quantbench.errors import QuantbenchError, Unsupported
from quantbench.evidence import Built, Measured, Observed, Point, Score, Series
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
from quantbench_workers.forms import Form
from quantbench_workers.measure.hosted import HostedVariant
from quantbench_workers.measure.timing import time_variants
from quantbench_workers.runtimes import RUNTIMES, Unavailable, probe
from quantbench_workers.runtimes.base import Runtime
from quantbench_workers.runtimes.host import usable_cores
from quantbench_workers.workspace import Workspace


@dataclass(frozen=True)
class _Scored:
    file: VariantFile
    path: Path
    score: Score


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
        variants = _Bench(runtime, found.form, request, workspace).observe(outcomes)
    return Measured(
        device=found.device,
        form=found.form.name,
        options=found.options,
        environment=found.environment,
        variants=variants,
    )


class _Bench:
    def __init__(
        self, runtime: Runtime, form: Form, request: RunRequest, workspace: Workspace
    ) -> None:
        self._runtime, self._form = runtime, form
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
                scored[variant.name] = self._score(variant, self._file(variant, outcomes))
            except QuantbenchError as error:
                failed[variant.name] = Observed(status="failed", reason=str(error))
        series = self._time(scored)
        return failed | {
            name: Observed(
                file=each.file.manifest,
                size_bytes=each.file.size_bytes,
                score=each.score,
                series=series[name],
            )
            for name, each in scored.items()
        }

    def _file(self, variant: Variant, outcomes: Mapping[str, Outcome]) -> VariantFile:
        if not variant.steps:
            model = self._request.brought.get(variant.name, self._request.model)
            return file_as_brought(model, self._workspace)
        outcome = outcomes[Job(kind="build", subject=variant.name).key]
        if not isinstance(outcome.output, Built):
            raise QuantbenchError(outcome.failure or "It was not built.")
        progress.report(f"Exporting {variant.name}")
        return file_from_draft(outcome.output.draft, self._form, self._workspace)

    def _score(self, variant: Variant, file: VariantFile) -> _Scored:
        path = self._workspace.store.checkout(file.manifest, self._workspace.new_folder())
        is_baseline = variant.name == BASELINE
        how = HostedVariant.record_outputs if is_baseline else HostedVariant.compare_outputs
        with self._load(path, usable_cores()) as child:
            score = child.call_hosted(how, self._reference, f"Scoring {variant.name}")
        return _Scored(file, path, score)

    def _time(self, scored: Mapping[str, _Scored]) -> dict[str, tuple[Series, ...]]:
        spec = self._request.spec
        points = _points(self._request, self._samples)
        fixed = self._samples.feeding.fixed_batch
        possible = [point for point in points if fixed in (None, point.batch_size)]
        loaders = {
            name: partial(self._load, each.path)
            for name, each in scored.items()
            if not each.file.untimed
        }
        timed = time_variants(loaders, possible, spec.timing, spec.seed)
        not_possible = (
            f"The model only takes a batch of {fixed}. "
            "Export it with a dynamic batch axis to time other sizes."
        )
        return {
            name: tuple(
                timed.get(name, {}).get(point)
                or Series(point=point, status="skipped", reason=each.file.untimed or not_possible)
                for point in points
            )
            for name, each in scored.items()
        }

    def _load(self, path: Path, threads: int) -> Child:
        child = Child()
        try:
            child.host(HostedVariant, self._runtime, path, threads, self._samples)
        except BaseException:
            child.close()
            raise
        return child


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
