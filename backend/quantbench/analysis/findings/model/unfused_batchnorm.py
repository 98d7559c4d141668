"""BatchNorm nodes that ran on their own, and why."""

from quantbench.analysis.findings.case import Case, FindingKind, named
from quantbench.schema.result import Finding

KIND = FindingKind("unfused-batchnorm", "BatchNorm ran on its own", is_cause=False)

_TELLING_SHARE = 0.005


def find(case: Case) -> Finding | None:
    if not (profile := case.profile) or not (why := profile.batch_norms):
        return None
    ms = sum(each.ms for layer in profile.layers for each in layer.kernels if each.node in why)
    if ms < _TELLING_SHARE * profile.ms:
        return None
    first = next(iter(why))
    return case.finding(
        KIND,
        f"BatchNorm is free when it is folded into the layer before it, but it ran on its own in "
        f"{named(why)}, for {ms / profile.ms:.0%} of the time. For {first}, {why[first]}.",
        "Where you can retrain, put BatchNorm straight after its convolution, before any sum or "
        "activation. Fold it before quantizing, as the int8 preset does.",
        {"nodes": dict(why), "share_of_time": ms / profile.ms},
        explains_ms=ms,
    )
