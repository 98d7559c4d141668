"""Each step copies the whole cache to add one token to it."""

from quantbench.analysis.findings.case import Case, FindingKind
from quantbench.analysis.findings.remedies import with_runtime
from quantbench.schema.result import CONTEXT, Finding

KIND = FindingKind("copied-cache", "The cache is copied for each token", is_cause=False)


def find(case: Case) -> Finding | None:
    copying = (x for x in case.measurements if x.observed.get("cache") == "copied")
    decoding = (each for each in copying if each.phase == "decode")
    if not (deepest := max(decoding, key=lambda each: each.elements, default=None)):
        return None
    size = deepest.elements * int(str(deepest.observed["cache_bytes_a_token"]))
    remedy = (
        "Export it with GroupQueryAttention, which writes into one buffer, as quantbench does for "
        "a transformers model, and onnxruntime-genai's builder too."
    )
    spec = None
    if case.target.runtime == "openvino-cpu":
        remedy = (
            "OpenVINO writes in place only for a GroupQueryAttention with no soft cap and no "
            "rotation of its own. Try onnxruntime-cpu."
        )
        spec = with_runtime(case, "onnxruntime-cpu")
    return case.finding(
        KIND,
        f"Each step copies the whole cache to add one token: {size / 1e6:.3g} MB at a context of "
        f"{deepest.axes[CONTEXT]}. That grows with the context, whatever the weights' size.",
        remedy,
        {"bytes_a_step": size, "context": deepest.axes[CONTEXT]},
        spec=spec,
    )
