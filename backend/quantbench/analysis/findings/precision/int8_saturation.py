"""This processor's int8 kernels overflow, and the setting that avoids it."""

from quantbench.analysis.findings.case import Case, FindingKind
from quantbench.analysis.findings.remedies import with_preset, with_step
from quantbench.analysis.quality import error_in_words, quality_of
from quantbench.schema.result import Finding

KIND = FindingKind("int8-saturation", "The int8 kernels overflow", is_cause=False)

_TELLING_DB = 1.0


def find(case: Case) -> Finding | None:
    if (retrial := case.observed.without_saturation) is None or case.quality is None:
        return None
    exact = quality_of(retrial.score, case.target.id, case.target.runtime)
    if exact.sqnr_db < case.quality.sqnr_db + _TELLING_DB:
        return None
    setting = ", ".join(f"{key}={value}" for key, value in retrial.options.items())
    return case.finding(
        KIND,
        message=(
            "This processor lacks VNNI, so its int8 sums overflow on 8-bit weights: the output "
            f"error is {error_in_words(case.quality.sqnr_db)}, and "
            f"{error_in_words(exact.sqnr_db)} without the overflow."
        ),
        evidence={
            "sqnr_db": case.quality.sqnr_db,
            "sqnr_db_without": exact.sqnr_db,
            "top1": case.quality.value,
            "top1_without": exact.value,
            "options": dict(retrial.options),
        },
        remedy=(
            "Use 7-bit weights, which are as fast: weight_bits: 7 here, or reduce_range in other "
            f"tools. Or run this file with {setting}, which is slower."
        ),
        spec=with_step(case, "quantize", weight_bits=7) or with_preset(case, "int8"),
    )
