"""Tensors whose range does not fit."""

from quantbench.analysis.findings.case import Case, FindingKind
from quantbench.analysis.findings.remedies import with_preset
from quantbench.schema.result import Finding
from quantbench.text import plural

KIND = FindingKind("fp16-overflow", "Values overflow fp16", is_cause=False)


def find(case: Case) -> Finding | None:
    peaks = {name: peak for step in case.variant.steps for name, peak in step.overflowing.items()}
    if not peaks:
        return None
    largest = max(peaks, key=peaks.__getitem__)
    others = (
        f", with {plural(len(peaks) - 1, 'more tensor')} near or past that too"
        if peaks.keys() - {largest}
        else ""
    )
    remedy = "This file is safe, but a plain conversion would not be."
    if case.target.runtime == "onnxruntime-tensorrt":  # whose networks are weakly typed
        remedy = "This runtime may run them in fp16 all the same, which tensorrt does not."
    return case.finding(
        KIND,
        message=(
            f"{largest} reaches {peaks[largest]:.3g}, where fp16 ends at 65504{others}. "
            "The nodes around them were kept in float32."
        ),
        evidence={"peaks": dict(peaks)},
        remedy=f"{remedy} bf16 has float32's range.",
        spec=with_preset(case, "bf16"),
    )
