"""Decoding reads every weight for each token, so the memory's speed is its ceiling."""

from quantbench.analysis.findings.case import Case, FindingKind
from quantbench.analysis.findings.remedies import with_settings
from quantbench.schema.result import Finding

KIND = FindingKind("memory-bound", "Decoding is bound by memory", is_cause=True)

_NEAR = 0.6
_FROM_CACHE = 1.25  # so far past the ceiling, its weights fit into the processor's caches
_LARGER_BATCH = 8


def find(case: Case) -> Finding | None:
    timed, weights = case.timed_in("decode"), case.observed.weights
    if not (timed and timed.throughput and weights and weights.read_each_step):
        return None
    if not (rate := case.bytes_a_second.get(timed.threads or 1)):
        return None
    ceiling = timed.batch_size * rate / weights.read_each_step
    if not _NEAR <= timed.throughput / ceiling <= _FROM_CACHE:
        return None
    sizes = sorted({timed.batch_size, _LARGER_BATCH * timed.batch_size})
    return case.finding(
        KIND,
        f"Each step reads {weights.read_each_step / 1e6:,.0f} MB of weights, and these threads "
        f"read memory at {rate / 1e9:.1f} GB/s, which allows about {ceiling:,.0f} tokens a second. "
        f"It writes {timed.throughput:,.0f}, so faster arithmetic would gain little.",
        "Use fewer bits, or decode several sequences at once, which share each read.",
        {
            "bytes_a_step": weights.read_each_step,
            "bytes_a_second": rate,
            "ceiling": ceiling,
            "share_of_ceiling": timed.throughput / ceiling,
        },
        spec=with_settings(case, "sweep", batch_sizes=sizes),
    )
