"""The device computes fp16 or bf16 by widening it again."""

from quantbench.analysis.findings.case import Case, FindingKind
from quantbench.schema.result import Finding

KIND = FindingKind("no-16bit-instructions", "There are no 16-bit instructions", is_cause=True)

_WHO_HAS = {
    "bf16": "Intel since Cooper Lake, AMD since Zen 4, NVIDIA since Ampere and Gaudi",
    "fp16": "Intel since Sapphire Rapids and NVIDIA since Volta",
}


def find(case: Case) -> Finding | None:
    native = case.target.environment.get("native_floats")
    casts = (step.cast.format for step in case.spec.variant(case.variant.name).steps if step.cast)
    lacking = next(
        (each for each in casts if isinstance(native, list) and each not in native), None
    )
    if not (case.disappoints and lacking in _WHO_HAS and case.focus and case.focus.latency_ms):
        return None
    return case.finding(
        KIND,
        f"This device has no {lacking} arithmetic, so each value is upcast to float32 for every "
        "product. That adds work, and often leaves only a slow kernel.",
        f"Stay with fp32 on this device. {_WHO_HAS[lacking]} compute in {lacking}.",
        {"format": lacking, "native_floats": native},
        explains_ms=case.focus.latency_ms.p50,
    )
