"""What a history keeps of a run: one reading for each series."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import Literal

from pydantic import JsonValue

from quantbench.analysis.judgement import deciding_checks, judge, missed_elsewhere
from quantbench.analysis.regressions.controls import is_disturbed
from quantbench.record import Open, Record
from quantbench.schema.options.metrics import METRIC_NAMES, Metric
from quantbench.schema.result import Interval, Limits, Measurement, Point, Quality, Result
from quantbench.schema.workloads import workload_named

Quantity = Literal["latency", "throughput", "accuracy", "memory", "size"]


class Figures(Record):
    """One variant on one runtime, device and shape, in one run."""

    variant: str
    target: str  # its label, since ids differ between runs
    device: str
    point: Point
    file: str  # tells whether another run timed the same thing
    latency: Interval
    throughput: Interval | None = None
    over_reference: float | None = None
    over_earlier: Interval | None = None
    earlier_latency: Interval | None = None
    calm_latency: Interval | None = None
    calm_loads: int | None = None  # 0: other work disturbed it throughout. None: not counted
    metric: Open[Literal[Metric, "agreement", "sqnr"]] | None = None
    accuracy: float | None = None
    scored: int = 0
    # What `accuracy` cannot see: another measure that decides in its place, and another miss.
    instead: dict[str, float] = {}
    missed: str | None = None
    memory: int | None = None
    size: int | None = None

    @property
    def title(self) -> str:
        return f"{self.variant} on {self.target} at {self.point.describe_load()}"

    @property
    def is_calm(self) -> bool:
        return self.calm_loads != 0

    @property
    def judged_latency(self) -> Interval:
        return self.calm_latency or self.latency

    def value(self, quantity: Quantity) -> float | None:
        value: Interval | float | None = getattr(self, quantity)
        return value.value if isinstance(value, Interval) else value


class Snapshot(Record):
    run_id: int
    at: datetime
    model_version: int
    data_id: int | None = None
    tokens: str | None = None  # of a language model: equal where the same ones were scored
    series: dict[str, Figures]  # by a key that holds no version, so that it outlasts an upgrade
    environments: dict[str, dict[str, JsonValue]] = {}  # by target
    recipes: dict[str, JsonValue] = {}  # by variant, with what calibrates it
    findings: tuple[str, ...] = ()

    def ran_like(self, other: "Snapshot", target: str) -> bool:
        return self.environments.get(target) == other.environments.get(target)

    def without(self, keys: Collection[str]) -> "Snapshot":
        series = {key: each for key, each in self.series.items() if key not in keys}
        return self.model_copy(update={"series": series})

    def calmed_by(self, confirming: Sequence["Snapshot"]) -> "Snapshot":
        """Where it was disturbed, with the calm timing of a run that repeated it."""
        series = dict(self.series)
        for again in confirming:
            for key, each in again.series.items():
                if key in series and each.is_calm and not series[key].is_calm:
                    calm = {
                        "calm_latency": each.judged_latency,
                        "calm_loads": each.calm_loads,
                        "over_reference": each.over_reference,
                    }
                    series[key] = series[key].model_copy(update=calm)
        return self.model_copy(update={"series": series})


def snapshot_of(
    result: Result,
    run_id: int = 0,
    model_version: int = 0,
    data_id: int | None = None,
    calibration_id: int | None = None,
) -> Snapshot:
    variants = result.spec.get("variants")
    written = [x for x in variants if isinstance(x, dict)] if isinstance(variants, list) else []
    return Snapshot(
        run_id=run_id,
        at=result.created_at,
        model_version=model_version,
        data_id=data_id,
        tokens=result.data.fingerprint if workload_named(result.workload).language else None,
        series=dict(_series(result, model_version)),
        environments={x.label: x.environment for x in result.targets if x.status == "ok"},
        recipes={str(x["name"]): [x, calibration_id if x.get("steps") else None] for x in written},
        findings=tuple(
            f"{finding.code} for {variant.name} on {result.target(finding.target).label}"
            for variant in result.variants
            for finding in variant.findings
        ),
    )


def _series(result: Result, model_version: int) -> Iterator[tuple[str, Figures]]:
    for variant in result.variants:
        for measurement in variant.measurements:
            if measurement.latency_interval_ms is None:
                continue
            target, quality = (
                result.target(measurement.target),
                variant.quality_on(measurement.target),
            )
            scores = _scores(quality, result.limits) if quality and not result.data.random else {}
            figures = Figures(
                variant=variant.name,
                target=target.label,
                device=target.device or "",
                point=measurement.point,
                file=result.files.get(measurement.file or "", f"version {model_version}"),
                latency=measurement.latency_interval_ms,
                throughput=measurement.throughput_interval,
                over_reference=measurement.over_reference.value
                if measurement.over_reference
                else None,
                over_earlier=measurement.over_earlier,
                earlier_latency=measurement.earlier_ms,
                calm_latency=measurement.calm_ms,
                calm_loads=_calm_loads(measurement),
                memory=measurement.peak_memory_bytes,
                size=variant.size_bytes,
            ).model_copy(update=scores)
            shapes = " ".join(
                sorted("×".join(map(str, shape)) for shape in measurement.shapes.values())
            )
            yield (
                f"{figures.title}, {measurement.threads} threads, {shapes}, {figures.device}",
                figures,
            )


def _calm_loads(measurement: Measurement) -> int | None:
    if measurement.calm_loads is None and measurement.noise and is_disturbed(measurement.noise):
        return 0
    return measurement.calm_loads


def _scores(quality: Quality, limits: Limits) -> dict[str, object]:
    """The metric stays the same when the labels stop judging, since that is a regression too."""
    main, miss = deciding_checks(quality, limits)[0], missed_elsewhere(quality, limits)
    metric, value = (
        quality.metric or "agreement",
        quality.value if quality.metric else quality.agreement,
    )
    instead = {}
    if main.measure == "sqnr" and not (verdict := judge(quality, limits)).kept:
        miss = verdict
    elif main.measure not in (metric, "sqnr"):
        name = METRIC_NAMES.get(main.measure, main.measure.replace("-", " "))
        instead = {name: quality.metrics.get(main.measure, main.value.value)}
    return {
        "metric": "sqnr" if value is None else metric,
        "accuracy": quality.sqnr_db if value is None else value,
        "scored": quality.samples,
        "instead": instead,
        "missed": miss and f"it {miss.phrase}, which misses {miss.limit}.",
    }
