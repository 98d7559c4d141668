"""Nodes that ran on another device than the one asked for."""

from quantbench.analysis.findings.case import Case, FindingKind, named
from quantbench.schema.result import Finding
from quantbench.text import plural

KIND = FindingKind("provider-fallback", "Nodes ran on another device", is_cause=True)

_TELLING_SHARE = 0.02  # shape arithmetic stays on the host by design, and takes less


def find(case: Case) -> Finding | None:
    elsewhere = case.focus.observed.get("nodes_elsewhere") if case.focus else None
    if not elsewhere or not isinstance(elsewhere, dict):
        return None
    providers = sorted(set(map(str, elsewhere.values())))
    ms, share = None, ""
    if profile := case.profile:
        kernels = (kernel for layer in profile.layers for kernel in layer.kernels)
        ms = sum(x.ms for x in kernels if x.device in providers or "Memcpy" in x.operator)
        if ms < _TELLING_SHARE * profile.ms:
            return None
        share = f" With the copies between devices, they take {ms / profile.ms:.0%} of the time."
    return case.finding(
        KIND,
        f"{case.target.runtime} left {plural(len(elsewhere), 'node')} to "
        f"{' and '.join(providers)}: {named(elsewhere)}.{share}",
        "Replace those operators in the model, or build the variant with a preset, which is laid "
        "out for this target. The option strict: true refuses any node on the CPU.",
        {"nodes": elsewhere},
        explains_ms=ms,
    )
