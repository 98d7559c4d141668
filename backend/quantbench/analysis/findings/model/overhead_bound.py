"""The work is too small to fill the device; the batch size at which that ends."""

from quantbench.analysis.findings.case import Case, FindingKind
from quantbench.analysis.findings.remedies import with_settings
from quantbench.schema.result import Finding

KIND = FindingKind("overhead-bound", "The work is too small for the device", is_cause=True)

_TELLING_SHARE = 0.5
_NEARLY_FULL = 1.25  # times the least that a sample can cost


def find(case: Case) -> Finding | None:
    focus, scanned = case.focus, case.observed_of_baseline.scan
    if not (case.disappoints and focus and focus.latency_ms and scanned):
        return None
    scan, start = scanned.ms_by_size, scanned.start
    if focus.batch_size not in scan or (focus.axes, focus.threads) != (start.axes, start.threads):
        return None
    each_sample = {size: ms / size for size, ms in scan.items()}
    least = min(each_sample.values())
    overhead = 1 - least / each_sample[focus.batch_size]
    if overhead < _TELLING_SHARE:
        return None
    full = min(size for size, ms in each_sample.items() if ms <= _NEARLY_FULL * least)
    fixed_ms = min(overhead * scan[focus.batch_size], focus.latency_ms.p50)
    return case.finding(
        KIND,
        f"At batch size {focus.batch_size} the work is too small to fill the device: "
        f"{overhead:.0%} of an fp32 call is a fixed cost, which cheaper arithmetic does not "
        f"shrink. That ends at about batch size {full}{' or more' if full == max(scan) else ''}.",
        f"If you can batch your requests, compare the variants at batch size {full}.",
        {
            "share_of_time": overhead,
            "batch_size": full,
            "fp32_ms_by_batch_size": {str(size): ms for size, ms in scan.items()},
        },
        explains_ms=None if case.is_pruned_in_vain else fixed_ms,
        spec=with_settings(case, "sweep", batch_sizes=[full, focus.batch_size]),
    )
