"""sparse-not-chosen: layers that could not take the 2:4 pattern."""

from quantbench.analysis.findings.case import Case
from quantbench.result import Finding

_TELLING_SHARE = 0.05


def sparse_not_chosen(case: Case) -> Finding | None:
    if not (case.disappoints and (profile := case.profile)):
        return None
    why = {
        name: reason
        for step in case.variant.steps
        if step.step == "prune"
        for name, reason in step.skipped.items()
    }
    dense = [layer for layer in profile.layers if layer.weights and layer.layer in why]
    ms = sum(layer.ms_of("integer", "float") for layer in dense)
    if ms < _TELLING_SHARE * profile.ms:
        return None
    slowest = max(dense, key=lambda layer: layer.ms).layer
    return case.finding(
        "sparse-not-chosen",
        f"{ms / profile.ms:.0%} of the time goes to layers that stayed dense. "
        f"The costliest is {slowest}: {why[slowest]}.",
        "Only convolutions and matrix products whose input channels come in fours can be pruned.",
        {
            "layers": {layer.layer: why[layer.layer] for layer in dense},
            "share_of_time": ms / profile.ms,
        },
        explains_ms=None if case.lacks_sparse_kernels else ms / 2,
    )
