"""This target multiplies the zeros like any other number."""

from quantbench.analysis.findings.case import Case, FindingKind
from quantbench.analysis.findings.remedies import with_preset
from quantbench.schema.options.steps import BASELINE
from quantbench.schema.result import Finding
from quantbench.text import plural

KIND = FindingKind("no-sparse-kernels", "There are no sparse kernels", is_cause=True)


def find(case: Case) -> Finding | None:
    if case.variant.name == BASELINE or not case.lacks_sparse_kernels:
        return None
    if not (profile := case.profile) or not (sparse := [x for x in profile.layers if x.sparse]):
        return None
    ms = sum(layer.ms_of("integer", "float") for layer in sparse)
    quantized = any(layer.weights == "integer" for layer in sparse)
    is_off = case.target.options.get("sparsity") == "disable"
    lack = "was told not to use" if is_off else "has no"
    return case.finding(
        KIND,
        f"{case.target.runtime} {lack} 2:4 kernels: it multiplies the zeros of "
        f"{plural(len(sparse), 'pruned layer')} like any other number, so pruning saves no "
        "time here.",
        "Set its option sparsity: enable."
        if is_off
        else "2:4 pays on NVIDIA GPUs from Ampere on, with TensorRT. On this target, quantize "
        "instead.",
        {"layers": [layer.layer for layer in sparse], "share_of_time": ms / profile.ms},
        explains_ms=ms / 2,
        spec=None if quantized or _has_int8(case) else with_preset(case, "int8"),
    )


def _has_int8(case: Case) -> bool:
    return any(variant.name == "int8" for variant in case.spec.variants)
