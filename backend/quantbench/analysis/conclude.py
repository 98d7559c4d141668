"""Turn the outcomes of a run's jobs into its result."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from quantbench.analysis.findings.case import Case
from quantbench.analysis.findings.registry import findings_for
from quantbench.analysis.notes import notes_on, notes_on_rationing, what_was_judged
from quantbench.analysis.profiles import scaled
from quantbench.analysis.quality import quality_of
from quantbench.analysis.recommend import recommend
from quantbench.analysis.regressions.controls import beside, beside_controls
from quantbench.analysis.speed import measurement_of, speedup_of
from quantbench.analysis.throughput import best_throughput
from quantbench.planning.dag import Job, Outcome
from quantbench.planning.deployment import companions_of, deployment_of
from quantbench.planning.request import RunRequest
from quantbench.planning.splits import data_use
from quantbench.schema.assets import Manifest
from quantbench.schema.evidence import Built, Measured, Observed, Series
from quantbench.schema.options.steps import BASELINE
from quantbench.schema.options.targets import PlannedTarget
from quantbench.schema.result import (
    Interval,
    Measurement,
    Result,
    StepReport,
    Target,
    VariantResult,
)
from quantbench.schema.spec import Spec
from quantbench.version import __version__

_Steps = tuple[StepReport, ...]


@dataclass(frozen=True)
class _Site:
    """A target, and what was seen on it of every variant."""

    target: Target
    observed: Mapping[str, Observed]
    measured: Measured = field(default_factory=Measured)


def conclude(request: RunRequest, outcomes: Mapping[str, Outcome]) -> Result:
    spec = request.spec
    sites = [
        _site(f"t{number}", planned, spec, outcomes)
        for number, planned in enumerate(spec.targets, start=1)
    ]
    targets = tuple(site.target for site in sites)
    files: dict[str, str] = {}
    variants = [_variant(each.name, request, sites, outcomes, files) for each in spec.variants]
    variants = [_explained(each, variants[0], request, sites) for each in variants]
    measured = [x.output for x in outcomes.values() if isinstance(x.output, Measured)]
    baseline = next(filter(None, (site.observed[BASELINE].score for site in sites)), None)
    overlap = max((each.also_calibrated for each in measured), default=0)
    data = data_use(request)
    if request.workload.language:
        windows = next((each.calibrated for each in measured if each.calibrated), 0)
        counts = {"scored": baseline.samples if baseline else 0, "calibrated": windows}
        tokens = next((each.scored_tokens for each in measured if each.scored_tokens), None)
        data = data.model_copy(update={**counts, "fingerprint": data.fingerprint and tokens})
    notes = list(notes_on(request, data, baseline, overlap))
    notes += (x for site in sites for x in notes_on_rationing(site.target.label, site.observed))
    broken = (x.failure for key, x in outcomes.items() if key.startswith("tune:") and x.failure)
    notes += (f"Tuning ended early. {failure}" for failure in dict.fromkeys(broken))
    most = None
    if most_ms := spec.max_latency_ms:
        most = best_throughput(variants, spec.limits, most_ms, random_inputs=data.random)
        if most is None:
            notes.append(f"No variant that keeps the accuracy responds within {most_ms:g} ms.")
    deployment = deployment_of(request, baseline) if request.workload.runs_graph else None
    if deployment and files:
        files |= companions_of(request, deployment)
    return Result(
        version=__version__,
        created_at=datetime.now(UTC),
        model_name=request.model.name,
        model=request.model.summary,
        data=data,
        limits=spec.limits,
        spec=spec.model_dump(mode="json", exclude_none=True),
        notes=tuple(notes),
        targets=targets,
        variants=tuple(variants),
        recommendation=recommend(variants, targets, spec.limits, random_inputs=data.random),
        best_throughput=most,
        files=files,
        classes=request.plan_for(source).classes if (source := request.scoring_source) else (),
        samples={row: sample for each in measured for row, sample in each.samples.items()},
        judged=what_was_judged(request, baseline),
        deployment=deployment,
        workload=request.workload.name,
        tuning=tuple({x.tuning.runtime: x.tuning for x in measured if x.tuning}.values()),
        **dict(request.tags),
    )


def _site(
    target_id: str, planned: PlannedTarget, spec: Spec, outcomes: Mapping[str, Outcome]
) -> _Site:
    outcome = outcomes.get(Job(kind="measure", subject=planned.label).key, Outcome())
    measured = outcome.output
    target = Target(id=target_id, runtime=planned.runtime, swept=planned.swept)
    if isinstance(measured, Measured) and not measured.unavailable:
        facts = measured.model_dump(include={"device", "form", "options", "environment"})
        return _Site(target.model_copy(update=facts), measured.variants, measured)
    if isinstance(measured, Measured):
        unseen = Observed(status="skipped", reason=measured.unavailable)
    else:
        unseen = Observed(status="failed", reason=outcome.failure or "It was not measured.")
    target = target.model_copy(update={"status": unseen.status, "reason": unseen.reason})
    return _Site(target, {variant.name: unseen for variant in spec.variants})


def _variant(
    name: str,
    request: RunRequest,
    sites: Sequence[_Site],
    outcomes: Mapping[str, Outcome],
    files: dict[str, str],
) -> VariantResult:
    paths = [_publish(site.observed[name].file, name, "variants", site, files) for site in sites]
    # It is ok if it ran anywhere, and otherwise failed if it failed anywhere.
    leading = min(
        (site.observed[name] for site in sites),
        key=lambda observed: ("ok", "failed", "skipped").index(observed.status),
    )
    built = outcomes.get(Job(kind="build", subject=name).key, Outcome()).output
    steps, elsewhere = _steps(built, name, sites) if isinstance(built, Built) else ((), {})
    measurements = [
        measurement
        for site, path in zip(sites, paths, strict=True)
        for measurement in _measurements(name, request, site, path, files)
    ]
    size, language = leading.size_bytes, request.workload.language
    weights = language and (language.decoder.weights or request.model.summary.parameters)
    return VariantResult(
        name=name,
        status=leading.status,
        reason=leading.reason,
        file=next(filter(None, paths), None),
        size_bytes=size,
        bits_per_weight=8 * size / weights if size and weights else None,
        steps=steps,
        steps_elsewhere=elsewhere or None,
        quality=tuple(
            quality_of(score, site.target.id, site.target.runtime)
            for site in sites
            if (score := site.observed[name].score)
        ),
        measurements=tuple(measurements),
        profiles=tuple(
            scaled(profile, each.latency_ms.p50).model_copy(update={"target": each.target})
            for site in sites
            for profile in site.observed[name].profiles
            if profile.ms  # a profiler may count in whole microseconds
            for each in measurements
            if each.latency_ms and (each.target, each.point) == (site.target.id, profile.point)
        ),
    )


def _steps(built: Built, name: str, sites: Sequence[_Site]) -> tuple[_Steps, dict[str, _Steps]]:
    """Those of the form of the variant's `file`, and by target those of any other."""
    own = {x.target.id: built.for_runtime(x.target.runtime) for x in sites}
    drafts = {target: each for target, each in own.items() if isinstance(each, Built)}

    def reports(one: Built) -> _Steps:
        alike = [x for x in sites if drafts.get(x.target.id) == one]
        return tuple(_scored_steps(one, name, alike))

    exported = {x.target.id: drafts[x.target.id] for x in sites if x.observed[name].file}
    first = next(iter(exported.values()), built)
    return reports(first), {target: reports(x) for target, x in exported.items() if x != first}


def _scored_steps(built: Built, name: str, sites: Sequence[_Site]) -> Iterator[StepReport]:
    for index, step in enumerate(built.steps):
        quality = []
        for site in sites:
            seen = site.observed[name]
            scores = dict(enumerate(seen.earlier_scores)) | {len(built.steps) - 1: seen.score}
            if score := scores.get(index):
                figures = quality_of(score, site.target.id, site.target.runtime)
                quality.append(
                    figures.model_copy(
                        update=dict.fromkeys(("changed", "differences", "checks"), ())
                    )
                )
        yield step.model_copy(update={"quality": tuple(quality)})


def _explained(
    variant: VariantResult, baseline: VariantResult, request: RunRequest, sites: Sequence[_Site]
) -> VariantResult:
    cases = (
        Case(
            variant=variant.model_copy(update={"steps": variant.steps_on(site.target.id)}),
            baseline=baseline,
            target=site.target,
            observed=site.observed[variant.name],
            observed_of_baseline=site.observed[BASELINE],
            quality=quality,
            spec=request.spec,
            random_inputs=data_use(request).random,
            bytes_a_second=site.measured.bytes_a_second,
            file_name=brought.name if (brought := request.brought.get(variant.name)) else "",
        )
        for site in sites
        if (quality := variant.quality_on(site.target.id))
    )
    findings = tuple(finding for case in cases for finding in findings_for(case))
    return variant.model_copy(update={"findings": findings})


def _publish(
    manifest: Manifest | None, name: str, folder: str, site: _Site, files: dict[str, str]
) -> str | None:
    """Add a variant's files to `files`, and give its path. A second form gets its own folder."""
    if manifest is None:
        return None
    entry = f"{name}.gguf" if manifest.entry.endswith(".gguf") else f"{name}.onnx"
    named = {entry if x == manifest.entry else x: digest for x, digest in manifest.files.items()}
    if any(files.get(f"{folder}/{x}", digest) != digest for x, digest in named.items()):
        folder = f"{folder}/{site.target.form}"
    files.update({f"{folder}/{x}": digest for x, digest in named.items()})
    return f"{folder}/{entry}"


def _measurements(
    name: str, request: RunRequest, site: _Site, path: str | None, files: dict[str, str]
) -> Iterator[Measurement]:
    observed, target, spec = site.observed[name], site.target, request.spec
    fixed = observed.fixed_batch
    copy = _publish(fixed.copy_file if fixed else None, name, "variants/any-batch", site, files)
    of_baseline = site.observed[BASELINE].series or site.measured.baseline_elsewhere
    baselines = {series.point: series for series in of_baseline}
    twin = spec.dense_twin(spec.variant(name)) if spec.variant(name).is_pruned else None
    of_twin = {series.point: series for series in site.observed[twin.name].series} if twin else {}
    half = spec.in_fp16
    in_fp16 = site.observed[half.name].series if half and name not in (BASELINE, half.name) else ()
    untimed = (
        Series(point=each, status=observed.status, reason=observed.reason)
        for each in baselines or request.workload.points(spec)
    )
    for series in observed.series or untimed:
        file = copy if fixed and copy and series.point.batch_size != fixed.size else path
        baseline, dense = baselines.get(series.point), of_twin.get(series.point)
        measurement = measurement_of(series, baseline, target.id, target.runtime, file)
        if twin and dense and dense.status == series.status == "ok":
            gain = {"dense_variant": twin.name, "sparsity_gain": speedup_of(series, dense)}
            measurement = measurement.model_copy(update=gain)
        controls = beside_controls(series, site.measured.reference, observed.earlier_series)
        controls["speedup_over_fp16"] = _speedup_over(series, in_fp16)
        if library := series.library:
            digest = library.files[library.entry]
            place = f"variants/compiled/{name}.{target.id}.batch-{series.point.batch_size}"
            files[kept := f"{place}.{digest:.8}.so"] = digest
            measurement = measurement.model_copy(update={"library": kept})
        yield measurement.model_copy(update=controls)


def _speedup_over(series: Series, others: Sequence[Series]) -> Interval | None:
    other = beside(series, others)
    return speedup_of(series, other) if other else None
