"""The variant is not faster, and no other rule can say why."""

from quantbench.analysis.findings.case import Case, FindingKind, named
from quantbench.analysis.findings.remedies import with_settings
from quantbench.analysis.profiles import slower_layers
from quantbench.analysis.speed import is_too_wide
from quantbench.schema.options.steps import BASELINE
from quantbench.schema.result import Finding

KIND = FindingKind("no-known-cause", "No cause was found", is_cause=True)


def find(case: Case) -> Finding | None:
    focus = case.focus
    if case.variant.name == BASELINE or not focus or not focus.speedup or focus.verdict == "faster":
        return None
    # A language model may be recommended for one phase, and gain nothing in the other.
    subject = f"Its {focus.phase}" if focus.phase else "It"
    message, slower = f"{subject} was not shown to be faster, and no cause was found.", []
    if case.profile and case.baseline_profile:
        slower = slower_layers(case.baseline_profile, case.profile)
        layers = named(pair.after.layer for pair in slower)
        message += f" These layers got slower: {layers}." if slower else " No layer got slower."
    remedy, spec = "Compare its layers with fp32's, under 'Where the time goes'.", None
    if focus.verdict == "unsure":
        allowed = f"allow {focus.speedup.low:.2f}× to {focus.speedup.high:.2f}×"
        message += (
            f" The timings {'are too noisy to tell' if is_too_wide(focus.speedup) else allowed}."
        )
        remedy = "Time it for longer."
        spec = with_settings(case, "timing", seconds=min(4 * case.spec.timing.seconds, 3600))
    return case.finding(
        KIND,
        message,
        remedy,
        {
            "layers": [
                {"layer": after.layer, "fp32_ms": before.ms, "ms": after.ms}
                for before, after in slower
            ]
        },
        explains_ms=sum(pair.ms for pair in slower),
        spec=spec,
    )
