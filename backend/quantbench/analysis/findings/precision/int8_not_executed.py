"""These quantized layers ran in float, and their share of the time."""

from quantbench.analysis.findings.case import Case, FindingKind, named
from quantbench.analysis.findings.remedies import (
    leave_in_float,
    with_option,
    with_runtime,
    with_step,
)
from quantbench.schema.options.targets import is_torch
from quantbench.schema.result import Finding

KIND = FindingKind("int8-not-executed", "Quantized layers ran in float", is_cause=True)

_TELLING_SHARE = 0.02
_TELLING_SHARE_IF_FAST = 0.2


def find(case: Case) -> Finding | None:
    if not (profile := case.profile) or case.stores_weights_alone:
        return None
    quantized = [layer for layer in profile.layers if layer.weights == "integer" and layer.product]
    in_float = [layer for layer in quantized if layer.ms_of("float") and not layer.is_packed]
    ms = sum(layer.ms_of("float", "conversion") for layer in in_float)
    least = _TELLING_SHARE if case.may_disappoint else _TELLING_SHARE_IF_FAST
    if not in_float or ms < least * profile.ms:
        return None
    names = [layer.layer for layer in sorted(in_float, key=lambda layer: -layer.ms)]
    remedy, spec = leave_in_float(case, names)
    recipe = case.spec.variant(case.variant.name).steps
    if any(step.quantize and step.quantize.activations == "float" for step in recipe):
        remedy = "Integer kernels need integer activations too: set activations: auto."
        spec = with_step(case, "quantize", activations="auto")
    instead = "onnxruntime-cpu" if case.is_on_cpu else "tensorrt"
    convolutions = [x.layer for x in in_float if x.product and x.product.operator == "convolution"]
    if is_torch(case.target.runtime) and convolutions:
        remedy = (
            f"torch has no integer kernel for {named(convolutions)}: of convolutions, it takes "
            f"only 1×1 ones without groups or padding. Measure it on {instead}."
        )
        spec = with_runtime(case, instead)
    if case.target.environment.get("int8_kernels") is False:
        where = " without AVX-512 VNNI" if case.target.runtime == "torch-cpu" else ""
        remedy = (
            f"{case.target.runtime} computes Q/DQ layers in float{where}, whatever the file, so this "
            f"shows int8's accuracy and not its speed. Measure it on {instead}."
        )
        spec = with_runtime(case, instead)
    if case.target.options.get("graph") == "naive":
        remedy = "TVM's own import computes Q/DQ layers in float. Set graph: lowered."
        spec = with_option(case, graph=["naive", "lowered"])
    return case.finding(
        KIND,
        f"{len(in_float)} of its {len(quantized)} quantized layers ran in float, so their integer "
        f"weights were widened again and saved no work. They take {ms / profile.ms:.0%} of the "
        f"time: {named(names)}.",
        remedy,
        {"layers": list(names), "share_of_time": ms / profile.ms},
        explains_ms=ms,
        spec=spec,
    )
