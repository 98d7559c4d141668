"""Low-bit weights speed up decoding, but a prompt is bound by arithmetic, and gains nothing."""

from quantbench.analysis.findings.case import Case, FindingKind
from quantbench.schema.options.steps import BASELINE
from quantbench.schema.result import PROMPT, Finding

KIND = FindingKind("slower-prefill", "Prompts are read more slowly", is_cause=True)


def find(case: Case) -> Finding | None:
    slower = (x for x in case.measurements if x.phase == "prefill" and x.verdict == "slower")
    prefill, decode = next(slower, None), case.timed_in("decode")
    if not (case.stores_weights_alone and prefill and prefill.latency_ms and prefill.speedup):
        return None
    lost = prefill.latency_ms.p50 * (1 - prefill.speedup.value)
    remedy, even = f"Where prompts are long and replies short, stay with {BASELINE}.", None
    if decode and decode.latency_ms and decode.speedup and decode.verdict == "faster":
        even = lost / (decode.latency_ms.p50 * (decode.speedup.value - 1))
        remedy = (
            f"Its faster decoding makes up for that after about {even + 1:.0f} tokens. {remedy}"
        )
    return case.finding(
        KIND,
        f"A prompt of {prefill.axes[PROMPT]} tokens takes {1 / prefill.speedup.value:.2f}× as long "
        f"as in {BASELINE}. All its tokens share each read of a weight, so fewer bytes save "
        "little, and unpacking the blocks is extra work.",
        remedy,
        {"speedup": prefill.speedup.value, "tokens_to_break_even": even},
        explains_ms=lost,
        at=prefill,
    )
