"""The most samples a second that fit within the user's latency limit."""

from collections.abc import Sequence

from quantbench.analysis.judgement import judge
from quantbench.schema.options.steps import BASELINE
from quantbench.schema.result import BestThroughput, Limits, Measurement, VariantResult


def best_throughput(
    variants: Sequence[VariantResult], limits: Limits, most_ms: float, *, random_inputs: bool
) -> BestThroughput | None:
    """Named axes are held at their first size, since a shorter sequence is not the same work."""
    axes = next((each.axes for each in variants[0].measurements if each.throughput), None)
    fitting = [
        (each.throughput, variant.name, each)
        for variant in variants
        for each in variant.measurements
        if each.throughput
        and each.axes == axes
        and _tail_ms(each) <= most_ms
        and (random_inputs or _keeps_accuracy(variant, each.target, limits))
    ]
    if not fitting:
        return None
    throughput, name, best = max(fitting, key=lambda option: option[0])
    return BestThroughput(
        variant=name,
        target=best.target,
        throughput=throughput,
        latency_ms=_tail_ms(best),
        why=(
            f"Within {most_ms:g} ms a call, {name} does the most: {throughput:,.0f} "
            f"{'tokens' if best.phase else 'samples'} a second "
            f"on {best.runtime}, at {best.describe_size()}, threads {best.threads} "
            f"and concurrency {best.concurrency}."
        ),
        **dict(best.point),
    )


def _tail_ms(measurement: Measurement) -> float:
    if measurement.latency_ms and measurement.latency_ms.p95:
        return measurement.latency_ms.p95
    return max(call for load in measurement.raw_ms for turn in load for call in turn)


def _keeps_accuracy(variant: VariantResult, target: str, limits: Limits) -> bool:
    quality = variant.quality_on(target)
    return variant.name == BASELINE or (quality is not None and judge(quality, limits).kept)
