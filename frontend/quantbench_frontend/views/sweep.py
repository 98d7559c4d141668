"""Find a result's measurements by their place in the sweep."""

from collections.abc import Iterable

from quantbench.schema.result import Measurement, Result, VariantResult
from quantbench_frontend.wording import plural


def measurements_on(variant: VariantResult, target: str) -> list[Measurement]:
    return [measurement for measurement in variant.measurements if measurement.target == target]


def headline(result: Result, variant: VariantResult, target: str) -> Measurement | None:
    """The measurement at the recommendation's point of the sweep, or else at the first point."""
    place = _recommended_place(result)
    measurements = measurements_on(variant, target)
    return measurements[place] if place < len(measurements) else None


def headline_point(result: Result, target: str) -> str:
    """Name the point that `headline` picks, such as 'batch size 1, 2 threads'."""
    found = filter(None, (headline(result, variant, target) for variant in result.variants))
    return next(map(describe_point, found), "")


def describe_setting(measurement: Measurement) -> str:
    """Name the point apart from its batch size, such as '2 threads, concurrency 4'."""
    parts = [f"{name} {size}" for name, size in measurement.axes.items()]
    if measurement.phase:
        parts = [f"{', '.join(parts)} ({measurement.phase})"]
    if measurement.threads is not None:
        parts.append(plural(measurement.threads, "thread"))
    if measurement.concurrency > 1:
        parts.append(f"concurrency {measurement.concurrency}")
    return ", ".join(parts)


def describe_point(measurement: Measurement) -> str:
    parts = [f"batch size {measurement.batch_size}", describe_setting(measurement)]
    return ", ".join(filter(None, parts))


def _recommended_place(result: Result) -> int:
    """A place, not a point, since 'all usable cores' is another number on each machine."""
    if not (result.recommendation and (best := result.recommended)):
        return 0
    return measurements_on(result.variant(result.recommendation.variant), best.target).index(best)


def only_on(result: Result, target: str) -> Result:
    """The result as if that were its one target, beside those that never ran."""
    kept = tuple(each for each in result.targets if each.id == target or each.status != "ok")
    ids = {each.id for each in kept}

    def narrowed(variant: VariantResult) -> VariantResult:
        parts = ("quality", "measurements", "profiles", "findings")
        return variant.model_copy(
            update={
                part: tuple(y for y in getattr(variant, part) if y.target in ids) for part in parts
            }
        )

    variants = tuple(map(narrowed, result.variants))
    return result.model_copy(update={"targets": kept, "variants": variants})


def sizes_in_all(sweeps: Iterable[Iterable[Measurement]]) -> list[str]:
    """The batch sizes, with their axes, that were timed in each. In the order of the first."""
    sizes = [[x.describe_size() for x in sweep if x.latency_ms] for sweep in sweeps]
    shared = (size for first in sizes[:1] for size in first if all(size in x for x in sizes))
    return list(dict.fromkeys(shared))
