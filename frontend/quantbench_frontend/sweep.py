"""Find a result's measurements by their place in the sweep."""

from quantbench.result import Measurement, Result, VariantResult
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
    if not (best := result.recommendation):
        return 0
    points = [each.point for each in measurements_on(result.variant(best.variant), best.target)]
    return points.index(best.point) if best.point in points else 0


def only_on(result: Result, target: str) -> Result:
    """The result as if that were its one target, beside those that never ran."""
    kept = tuple(each for each in result.targets if each.id == target or each.status != "ok")
    ids = {each.id for each in kept}

    def narrowed(variant: VariantResult) -> VariantResult:
        parts = ("quality", "measurements", "profiles", "findings")
        return variant.model_copy(
            update={x: tuple(y for y in getattr(variant, x) if y.target in ids) for x in parts}
        )

    variants = tuple(map(narrowed, result.variants))
    return result.model_copy(update={"targets": kept, "variants": variants})
