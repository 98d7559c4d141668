"""These quantized layers ran in float, and their share of the time."""

from collections.abc import Sequence

from quantbench.analysis.findings.case import Case, FindingKind, named
from quantbench.analysis.findings.remedies import (
    leave_in_float,
    with_option,
    with_runtime,
    with_step,
)
from quantbench.schema.options.targets import is_torch
from quantbench.schema.result import Finding, LayerTime, Profile
from quantbench.text import plural

KIND = FindingKind("int8-not-executed", "Quantized layers ran in float", is_cause=True)

_TELLING_SHARE = 0.02
_TELLING_SHARE_IF_FAST = 0.2


def find(case: Case) -> Finding | None:
    if not (profile := case.profile) or case.stores_weights_alone:
        return None
    recipe = case.spec.variant(case.variant.name).steps
    if any(step.is_fp8 for step in recipe):
        return _fp8_convolutions(case, profile)
    quantized = [layer for layer in profile.layers if layer.weights == "integer" and layer.product]
    in_float = [layer for layer in quantized if layer.ms_of("float") and not layer.is_packed]
    ms = sum(layer.ms_of("float", "conversion") for layer in in_float)
    if not (in_float and _is_telling(case, ms / profile.ms)):
        return None
    names = [layer.layer for layer in sorted(in_float, key=lambda layer: -layer.ms)]
    remedy, spec = leave_in_float(case, names)
    if any(step.quantize and step.quantize.activations == "float" for step in recipe):
        remedy = "Integer kernels need integer activations too: set activations: auto."
        spec = with_step(case, "quantize", activations="auto")
    instead = "onnxruntime-cpu" if case.is_on_cpu else "tensorrt"
    if (convolutions := _convolutions(in_float)) and is_torch(case.target.runtime):
        remedy, spec = _no_kernel_for(convolutions, "integer", instead), with_runtime(case, instead)
    lacks_vnni = case.target.environment.get("int8_instructions") == []
    if case.target.runtime == "torch-cpu" and lacks_vnni and len(convolutions) < len(in_float):
        remedy += " Without VNNI, torch's products also need weight_bits: 7, and no cast."
    if case.target.environment.get("int8_kernels") is False:
        where = " on this processor" if case.is_on_cpu else ""
        remedy = (
            f"{case.target.runtime} computes Q/DQ layers in float{where}, whatever the file, so "
            f"this shows int8's accuracy and not its speed. Measure it on {instead}."
        )
        spec = with_runtime(case, instead)
    if (level := case.target.options.get("optimization")) in ("none", "basic") and case.is_on_cpu:
        remedy = "onnxruntime fuses Q/DQ layers only when it optimizes. Set optimization: all."
        spec = with_option(case, optimization=[level, "all"])
    if case.target.options.get("graph") == "naive":
        remedy = "TVM's own import computes Q/DQ layers in float. Set graph: lowered."
        spec = with_option(case, graph=["naive", "lowered"])
    return case.finding(
        KIND,
        f"{len(in_float)} of its {plural(len(quantized), 'quantized layer')} ran in float, so "
        "their integer weights were dequantized again and saved no work. They take "
        f"{ms / profile.ms:.0%} of the time: {named(names)}.",
        remedy,
        {"layers": list(names), "share_of_time": ms / profile.ms},
        explains_ms=ms,
        spec=spec,
    )


def _fp8_convolutions(case: Case, profile: Profile) -> Finding | None:
    if not (is_torch(case.target.runtime) and (names := _convolutions(profile.layers))):
        return None
    ms = sum(x.ms_of("float", "conversion") for x in profile.layers if x.layer in names)
    if not _is_telling(case, ms / profile.ms):
        return None
    return case.finding(
        KIND,
        f"{len(names)} of its convolutions did not run in fp8. They take {ms / profile.ms:.0%} of "
        "the time.",
        _no_kernel_for(names, "fp8", "tensorrt"),
        {"layers": list(names), "share_of_time": ms / profile.ms},
        explains_ms=ms,
        spec=with_runtime(case, "tensorrt"),
    )


def _is_telling(case: Case, share: float) -> bool:
    return share >= (_TELLING_SHARE if case.may_disappoint else _TELLING_SHARE_IF_FAST)


def _convolutions(layers: Sequence[LayerTime]) -> list[str]:
    """Those that torch did not run as MatMuls."""
    return [x.layer for x in layers if x.product and x.product.operator == "convolution"]


def _no_kernel_for(convolutions: list[str], kind: str, instead: str) -> str:
    return (
        f"torch has no {kind} kernel for {named(convolutions)}: of convolutions, it takes only 1×1 "
        f"ones without groups or padding. Measure it on {instead}."
    )
