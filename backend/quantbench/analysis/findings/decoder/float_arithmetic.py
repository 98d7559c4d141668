"""MatMulNBits nodes that compute in float, for want of an accuracy level."""

from quantbench.analysis.findings.case import Case, FindingKind, named
from quantbench.analysis.findings.remedies import with_preset
from quantbench.schema.result import Finding
from quantbench.text import plural

KIND = FindingKind("float-arithmetic", "Low-bit layers compute in float", is_cause=True)

_TELLING_SHARE = 0.05


def find(case: Case) -> Finding | None:
    if not (case.is_on_cpu and (profile := case.profile)):
        return None
    times = {
        layer.layer: kernel.ms
        for layer in profile.layers
        if (kernel := layer.product) and (kernel.operator, kernel.work) == ("MatMulNBits", "float")
    }
    if not times or (ms := sum(times.values())) < _TELLING_SHARE * profile.ms:
        return None
    names = sorted(times, key=lambda name: -times[name])
    return case.finding(
        KIND,
        f"Without accuracy_level 4, each block is unpacked and multiplied in float. That takes "
        f"{ms / profile.ms:.0%} of the time, in {plural(len(times), 'MatMulNBits node')}: "
        f"{named(names)}.",
        "Quantize with accuracy_level=4, which multiplies in int8, as int4-weights does.",
        {"layers": list(names), "share_of_time": ms / profile.ms},
        explains_ms=ms,
        spec=with_preset(case, "int4-weights"),
    )
