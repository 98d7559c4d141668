"""Low-bit weights that became floats before their product, since no kernel took them whole."""

from quantbench.analysis.findings.case import Case, FindingKind, named
from quantbench.analysis.findings.remedies import with_preset, with_runtime
from quantbench.schema.result import Finding
from quantbench.text import plural

KIND = FindingKind("weights-widened", "Low-bit weights are dequantized to float", is_cause=True)

_TELLING_SHARE = 0.05


def find(case: Case) -> Finding | None:
    if not (case.stores_weights_alone and (profile := case.profile)):
        return None
    low_bit = [layer for layer in profile.layers if layer.weights == "integer" and layer.product]
    widened = [x for x in low_bit if not (x.is_packed or x.ms_of("integer"))]
    ms = sum(layer.ms_of("float", "conversion") for layer in widened)
    if ms < _TELLING_SHARE * profile.ms or not widened:
        return None
    names = [layer.layer for layer in sorted(widened, key=lambda layer: -layer.ms)]
    if case.target.runtime.startswith("onnxruntime"):
        remedy = (
            "onnxruntime fuses DequantizeLinear only into one MatMul that reads it directly, in "
            "blocks of a power of two from 16, and at optimization: extended or all. Write "
            "MatMulNBits, as int4-weights does."
        )
        spec = with_preset(case, "int4-weights")
    else:
        remedy = f"{case.target.runtime} has no kernel for these. Measure it on onnxruntime-cpu."
        spec = with_runtime(case, "onnxruntime-cpu")
    return case.finding(
        KIND,
        f"{len(widened)} of its {plural(len(low_bit), 'low-bit layer')} reached no low-bit "
        f"kernel, so their weights are dequantized to float, and no fewer bytes are read. "
        f"They take {ms / profile.ms:.0%} of the time: {named(names)}.",
        remedy,
        {"layers": list(names), "share_of_time": ms / profile.ms},
        explains_ms=ms,
        spec=spec,
    )
