"""The head stayed in float, and so takes much of each step."""

from quantbench.analysis.findings.case import Case, FindingKind
from quantbench.analysis.findings.remedies import with_preset
from quantbench.schema.result import Finding

KIND = FindingKind("float-head", "A float head takes much of each step", is_cause=True)

_TELLING_SHARE = 0.25


def find(case: Case) -> Finding | None:
    timed = case.timed_in("decode")
    profile = case.variant.profile_at(case.target.id, timed) if timed else None
    layers = [layer for layer in profile.layers if layer.weights] if profile else []
    if not (profile and any(layer.weights == "integer" for layer in layers)):
        return None
    head, ms = layers[-1], layers[-1].ms_of("float")
    if head.weights != "float" or ms < _TELLING_SHARE * profile.ms:
        return None
    return case.finding(
        KIND,
        f"Its head, {head.layer}, is still in float, and takes {ms / profile.ms:.0%} of each step: "
        "it reads a row for every token of the vocabulary.",
        "Quantize the head too. In 8 bits it loses next to nothing, as in int4-weights.",
        {"layer": head.layer, "share_of_time": ms / profile.ms},
        explains_ms=ms,
        spec=with_preset(case, "int4-weights"),
        at=timed,
    )
