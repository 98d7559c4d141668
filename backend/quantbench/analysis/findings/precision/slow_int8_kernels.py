"""Layers that did run in int8, on kernels slower than the float ones."""

from quantbench.analysis.findings.case import Case, FindingKind, named
from quantbench.analysis.findings.remedies import leave_in_float, with_preset
from quantbench.analysis.profiles import slower_layers
from quantbench.schema.result import Finding

KIND = FindingKind("slow-int8-kernels", "The int8 kernels are slow", is_cause=True)

_TELLING_SHARE = 0.05


def find(case: Case) -> Finding | None:
    if not (case.disappoints and case.profile and case.baseline_profile):
        return None
    if case.stores_weights_alone and case.focus and case.focus.phase == "prefill":
        return None  # slower-prefill says why
    times = {
        after.layer: (before.ms_of("float"), after.ms_of("integer"))
        for before, after in slower_layers(case.baseline_profile, case.profile)
        if after.ms_of("integer") > before.ms_of("float") > 0
    }
    in_float, in_int8 = (sum(pair[side] for pair in times.values()) for side in (0, 1))
    if in_int8 - in_float < _TELLING_SHARE * case.profile.ms:
        return None
    kernels = (
        each for layer in case.profile.layers if layer.layer in times for each in layer.kernels
    )
    if sum(each.ms for each in kernels if each.operator == "ConvInteger") > in_int8 / 2:
        why = "Dynamic quantization runs convolutions as ConvInteger, which is a slow kernel."
        remedy = "Use the int8 preset, which calibrates convolutions for a faster kernel."
        spec = with_preset(case, "int8")
    else:
        why = (
            "That is usual where there is little arithmetic, "
            "as in thin, grouped or depthwise layers."
        )
        remedy, spec = leave_in_float(case, list(times))
    return case.finding(
        KIND,
        f"int8 really ran in {named(times)}, but took {in_int8 / in_float:.1f}× as long as float. "
        + why,
        remedy,
        {
            "layers": [
                {"layer": name, "fp32_ms": before, "int8_ms": after}
                for name, (before, after) in times.items()
            ]
        },
        explains_ms=in_int8 - in_float,
        spec=spec,
    )
