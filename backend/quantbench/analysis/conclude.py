"""Turn the outcomes of a run's jobs into its result."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import product

from quantbench.analysis.findings import Case, findings_for
from quantbench.analysis.notes import notes_on
from quantbench.analysis.quality import quality_of
from quantbench.analysis.recommend import recommend
from quantbench.analysis.speed import measurement_of
from quantbench.evidence import Built, Measured, Observed, Point, Series
from quantbench.jobs.graph import Job, Outcome
from quantbench.jobs.request import RunRequest
from quantbench.result import Measurement, Result, Target, VariantResult
from quantbench.spec import Spec
from quantbench.steps import BASELINE
from quantbench.version import __version__


@dataclass(frozen=True)
class _Site:
    """A target, and what was seen on it of every variant."""

    target: Target
    observed: Mapping[str, Observed]


def conclude(request: RunRequest, outcomes: Mapping[str, Outcome]) -> Result:
    spec = request.spec
    sites = [
        _site(f"t{number}", runtime, spec, outcomes)
        for number, runtime in enumerate(spec.runtimes, start=1)
    ]
    files: dict[str, str] = {}
    variants = [_variant(each.name, request, sites, outcomes, files) for each in spec.variants]
    data = request.data_use()
    return Result(
        version=__version__,
        created_at=datetime.now(UTC),
        model_name=request.model.name,
        model=request.model.summary,
        data=data,
        limits=spec.limits,
        spec=spec.model_dump(mode="json", exclude_none=True),
        notes=tuple(notes_on(request, variants[0].quality)),
        targets=tuple(site.target for site in sites),
        variants=tuple(variants),
        recommendation=recommend(variants, spec.limits, random_inputs=data.random),
        files=files,
    )


def _site(target_id: str, runtime: str, spec: Spec, outcomes: Mapping[str, Outcome]) -> _Site:
    outcome = outcomes.get(Job(kind="measure", subject=runtime).key, Outcome())
    measured = outcome.output
    if isinstance(measured, Measured) and not measured.unavailable:
        facts = measured.model_dump(include={"device", "form", "options", "environment"})
        return _Site(Target(id=target_id, runtime=runtime, **facts), measured.variants)
    if isinstance(measured, Measured):
        unseen = Observed(status="skipped", reason=measured.unavailable)
    else:
        unseen = Observed(status="failed", reason=outcome.failure or "It was not measured.")
    target = Target(id=target_id, runtime=runtime, status=unseen.status, reason=unseen.reason)
    return _Site(target, {variant.name: unseen for variant in spec.variants})


def _variant(
    name: str,
    request: RunRequest,
    sites: Sequence[_Site],
    outcomes: Mapping[str, Outcome],
    files: dict[str, str],
) -> VariantResult:
    spec, random_inputs = request.spec, request.scoring_source is None
    paths = [_publish(name, site, files) for site in sites]
    # It is ok if it ran anywhere, and otherwise failed if it failed anywhere.
    leading = min(
        (site.observed[name] for site in sites),
        key=lambda observed: ("ok", "failed", "skipped").index(observed.status),
    )
    built = outcomes.get(Job(kind="build", subject=name).key, Outcome()).output
    variant = VariantResult(
        name=name,
        status=leading.status,
        reason=leading.reason,
        file=next(filter(None, paths), None),
        size_bytes=leading.size_bytes,
        steps=built.steps if isinstance(built, Built) else (),
        quality=tuple(
            quality_of(score, site.target.id, site.target.runtime)
            for site in sites
            if (score := site.observed[name].score)
        ),
        measurements=tuple(
            measurement
            for site, path in zip(sites, paths, strict=True)
            for measurement in _measurements(name, spec, site, path)
        ),
    )
    cases = (
        Case(variant, site.target, site.observed[name], quality, spec.limits, random_inputs)
        for site in sites
        if (quality := variant.quality_on(site.target.id))
    )
    findings = tuple(finding for case in cases for finding in findings_for(case))
    return variant.model_copy(update={"findings": findings})


def _publish(name: str, site: _Site, files: dict[str, str]) -> str | None:
    """Add the variant's files to `files`, and give its path. A second form gets its own folder."""
    if (manifest := site.observed[name].file) is None:
        return None
    digest = manifest.files[manifest.entry]
    path = f"variants/{name}.onnx"
    if files.get(path, digest) != digest:
        path = f"variants/{site.target.form}/{name}.onnx"
    folder = path.rpartition("/")[0]
    for file_name, file_digest in manifest.files.items():
        files[path if file_name == manifest.entry else f"{folder}/{file_name}"] = file_digest
    return path


def _measurements(name: str, spec: Spec, site: _Site, path: str | None) -> Iterator[Measurement]:
    observed, sweep = site.observed[name], spec.sweep
    baselines = {series.point: series for series in site.observed[BASELINE].series}
    points = list(baselines) or [
        Point(batch_size=batch_size, threads=threads, concurrency=concurrency)
        for batch_size, threads, concurrency in product(
            sweep.batch_sizes, sweep.threads or [None], sweep.concurrency
        )
    ]
    untimed = (
        Series(point=each, status=observed.status, reason=observed.reason) for each in points
    )
    for series in observed.series or untimed:
        baseline = baselines.get(series.point)
        yield measurement_of(series, baseline, site.target.id, site.target.runtime, path)
