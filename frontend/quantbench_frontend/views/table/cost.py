"""What a million calls or tokens cost on a machine that is paid by the hour."""

from quantbench.schema.result import Measurement, Result
from quantbench.schema.workloads import workload_named


def price_of(result: Result) -> float | None:
    price = result.spec.get("price_per_hour")
    return price if isinstance(price, int | float) else None


def cost_header(result: Result) -> str:
    return f"Cost/1M {'tokens' if workload_named(result.workload).language else 'calls'}"


def hours_for_a_million(timed: Measurement) -> float | None:
    """By the throughput, which counts all concurrent callers. A call takes a whole batch."""
    if not timed.throughput:
        return None
    per_second = timed.throughput if timed.phase else timed.throughput / timed.batch_size
    return 1e6 / per_second / 3600
