"""A quantized variant does not beat fp16, since all between its layers is still in float32."""

from quantbench.analysis.findings.case import Case, FindingKind
from quantbench.analysis.findings.remedies import followed_by
from quantbench.analysis.speed import verdict_of
from quantbench.schema.result import Finding

KIND = FindingKind("float32-between-layers", "The rest runs in float32", is_cause=False)


def find(case: Case) -> Finding | None:
    formats = case.spec.variant(case.variant.name).number_format
    if case.is_on_cpu or not formats or formats[-1].cast:
        return None
    gains = ((each, each.speedup_over_fp16) for each in case.measurements)
    at, gain = next(((x, y) for x, y in gains if y and verdict_of(y) != "faster"), (None, None))
    if not (at and gain):
        return None
    return case.finding(
        KIND,
        f"At {at.describe_size()} it is {gain.value:.2f}× as fast as fp16. Whatever it does not "
        "quantize, such as attention, norms and activations, runs in float32.",
        "End its recipe with cast: {format: fp16}, as the preset int8-fp16 does.",
        {"speedup_over_fp16": gain.value},
        spec=followed_by(case, {"cast": {"format": "fp16"}}),
    )
