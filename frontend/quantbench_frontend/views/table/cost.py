"""What a million calls or tokens cost on a machine that is paid by the hour."""

from quantbench.schema.result import Measurement, Result
from quantbench.schema.workloads import workload_named


def price_of(result: Result) -> float | None:
    price = result.spec.get("price_per_hour")
    return price if isinstance(price, int | float) else None


def cost_header(result: Result) -> str:
    return f"Cost/1M {'tokens' if workload_named(result.workload).language else 'calls'}"


def hours_for_a_million(timed: Measurement) -> float | None:
    """A call takes a whole batch.

    One caller's cost goes by the median that stands beside it. The throughput is a mean, which a
    few stalled calls can halve, and so would rank the variants otherwise than their speed does.
    """
    if not (timed.throughput and timed.latency_ms):
        return None
    if timed.phase:
        per_second = timed.throughput
    elif timed.concurrency > 1:
        per_second = timed.throughput / timed.batch_size
    else:
        per_second = 1000 / timed.latency_ms.p50
    return 1e6 / per_second / 3600
