"""Quantize, dequantize, cast and layout nodes eat the gain."""

from collections import Counter

from quantbench.analysis.findings.case import Case, FindingKind, named
from quantbench.analysis.findings.remedies import leave_in_float
from quantbench.analysis.profiles import slower_layers
from quantbench.schema.result import Finding

KIND = FindingKind("conversion-overhead", "Conversions eat the gain", is_cause=True)

_TELLING_SHARE = 0.1


def find(case: Case) -> Finding | None:
    profile, baseline = case.profile, case.baseline_profile
    if not (case.disappoints and profile and baseline):
        return None
    ms, in_baseline = profile.ms_of("conversion"), baseline.ms_of("conversion")
    if ms - in_baseline < _TELLING_SHARE * profile.ms:
        return None
    kernels = [
        each for layer in profile.layers for each in layer.kernels if each.work == "conversion"
    ]
    counts = Counter(kernel.operator for kernel in kernels)
    slower = slower_layers(baseline, profile)
    remedy, spec = leave_in_float(case, [pair.after.layer for pair in slower])
    return case.finding(
        KIND,
        f"{ms / profile.ms:.0%} of its time goes into converting between number formats and memory "
        f"layouts, against {in_baseline / baseline.ms:.0%} in fp32: "
        f"{named(f'{count} × {name}' for name, count in counts.most_common())}.",
        remedy,
        {"conversion_ms": ms, "fp32_conversion_ms": in_baseline, "kernels": dict(counts)},
        explains_ms=ms - in_baseline,
        spec=spec,
    )
