"""The share of time in layers that could gain, and so the best speed-up."""

from collections import defaultdict

from quantbench.analysis.findings.case import Case, FindingKind, named
from quantbench.schema.result import Finding, Profile

KIND = FindingKind("speedup-ceiling", "Only part of the time can gain", is_cause=True)

_LOW_CEILING = 2.0


def find(case: Case) -> Finding | None:
    profile, baseline = case.profile, case.baseline_profile
    if not (case.disappoints and profile and baseline):
        return None
    is_fp8 = any(step.is_fp8 for step in case.spec.variant(case.variant.name).steps)
    kinds = ("cast", "quantize") if is_fp8 else ("cast",)
    cast = {name for step in case.variant.steps if step.step in kinds for name in step.changed}
    narrowed = cast | {layer.layer for layer in profile.layers if layer.weights == "integer"}
    gaining = narrowed or {layer.layer for layer in profile.layers if layer.sparse}
    ms = sum(layer.ms_of("integer", "float") for layer in baseline.layers if layer.layer in gaining)
    # Skipping zeros halves a layer's arithmetic at best; a narrower format has no such bound.
    at_best, saved = (
        ("took no time at all", ms)
        if narrowed
        else ("took half the time, the best that 2:4 kernels can do", ms / 2)
    )
    if not ms or baseline.ms >= _LOW_CEILING * (baseline.ms - saved):
        return None
    ceiling, rest = baseline.ms / (baseline.ms - saved), _the_rest(baseline, gaining)
    return case.finding(
        KIND,
        f"The layers that this variant changes take {ms / baseline.ms:.0%} of fp32's time. If they "
        f"{at_best}, it would be {ceiling:.2f}× as fast. The rest goes to {named(rest)}.",
        _remedy(case, baseline, ms),
        {"share_of_time": ms / baseline.ms, "ceiling": ceiling, "other_ms": dict(rest)},
        explains_ms=None if case.is_pruned_in_vain else baseline.ms - ms,
    )


def _remedy(case: Case, baseline: Profile, gaining_ms: float) -> str:
    why = {name: reason for step in case.variant.steps for name, reason in step.skipped.items()}
    spared = {x.layer: x.ms_of("float") for x in baseline.layers if x.weights and x.layer in why}
    if sum(spared.values()) <= gaining_ms:
        return "To gain more than that, make those other operators cheaper in the model itself."
    costliest = max(spared, key=spared.__getitem__)
    return (
        f"More time is in the layers that it skipped, such as {costliest}: {why[costliest]}. "
        "The result gives the reason for each."
    )


def _the_rest(profile: Profile, gaining: set[str]) -> dict[str, float]:
    """Milliseconds by operator, the costliest first."""
    rest: dict[str, float] = defaultdict(float)
    for layer in profile.layers:
        for kernel in layer.kernels:
            if layer.layer not in gaining or kernel.work in ("conversion", "other"):
                rest[kernel.operator] += kernel.ms
    return dict(sorted(rest.items(), key=lambda item: -item[1])[:8])
