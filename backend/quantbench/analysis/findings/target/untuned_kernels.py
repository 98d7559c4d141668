"""Compiled with default schedules."""

from quantbench.analysis.findings.case import Case, FindingKind, named
from quantbench.analysis.findings.remedies import tuning_for
from quantbench.schema.result import Finding

KIND = FindingKind("untuned-kernels", "The kernels are not tuned", is_cause=False)

_TELLING_SHARE = 0.2
_MINUTES = 20


def find(case: Case) -> Finding | None:
    if not (profile := case.profile):
        return None
    by_layer = {
        layer.layer: sum(kernel.ms for kernel in layer.kernels if kernel.tuned is False)
        for layer in profile.layers
    }
    if (ms := sum(by_layer.values())) <= _TELLING_SHARE * profile.ms:
        return None
    names = sorted((name for name in by_layer if by_layer[name]), key=lambda x: -by_layer[x])
    tuning, spec = case.spec.tune, None
    if tuning and case.target.options.get("tuned") is False:
        remedy = "The tuned target of this run shows what tuning gains."
    else:
        spec = tuning_for(case, _MINUTES)
        remedy = "Tune further: a new run continues from these records." if tuning else "Tune it."
    return case.finding(
        KIND,
        f"Kernels that were compiled with default schedules take {ms / profile.ms:.0%} of its "
        f"time, which says little about the model or the device: {named(names)}.",
        remedy,
        {"layers": list(names), "share_of_time": ms / profile.ms},
        spec=spec,
    )
