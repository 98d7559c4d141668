"""The GPU waits for torch to launch its kernels, one by one."""

from quantbench.analysis.findings.case import Case, FindingKind
from quantbench.analysis.findings.remedies import with_option
from quantbench.analysis.profiles import GOOD_SPEEDUP
from quantbench.schema.result import Finding
from quantbench.text import plural

KIND = FindingKind("launch-bound", "The GPU waits for launches", is_cause=True)

_TELLING_SHARE = 0.2


def find(case: Case) -> Finding | None:
    focus = case.focus
    if case.target.runtime != "torch-cuda" or case.target.options.get("cuda_graph"):
        return None
    # A graph takes one caller, and no language model's growing cache.
    if not (focus and focus.latency_ms) or focus.concurrency > 1 or focus.phase:
        return None
    if not (case.disappoints or (focus.sparsity_gain and focus.sparsity_gain.value < GOOD_SPEEDUP)):
        return None
    chosen, ms = focus.observed.get("sparse_chosen"), focus.latency_ms.p50
    sparse = len(chosen) if isinstance(chosen, list) else 0
    # As it was taken, a profile counts only the time in kernels. A compiled model has none.
    profile = next((x for x in case.observed.profiles if x.point == focus.point), None)
    idle_ms = ms - profile.ms if profile else None
    if not sparse if idle_ms is None else idle_ms < _TELLING_SHARE * ms:
        return None
    words = ["torch launches its kernels one by one."]
    if idle_ms is not None:
        words.append(
            f"The GPU waits for {idle_ms / ms:.0%} of a call, {idle_ms:.2g} of {ms:.2g} ms."
        )
    if sparse:
        words.append(
            f"For its {plural(sparse, 'sparse layer')}, every call also sets cuSPARSELt up anew, "
            "which a dense layer is spared. So this does not show what 2:4 can gain."
        )
    return case.finding(
        KIND,
        " ".join(words),
        "Set cuda_graph: true, which launches them all at once.",
        {"idle_ms": idle_ms, "sparse_layers": sparse},
        explains_ms=idle_ms,
        spec=with_option(case, cuda_graph=[False, True]),
    )
