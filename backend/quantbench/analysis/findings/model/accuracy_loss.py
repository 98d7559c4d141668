"""The layers that cause the drop, ranked."""

import json

from quantbench.analysis.findings.case import Case, FindingKind
from quantbench.analysis.findings.remedies import Remedy, excluding, with_preset, with_step
from quantbench.analysis.judgement import Judgement, judge
from quantbench.schema.options.steps import BASELINE
from quantbench.schema.result import Finding

KIND = FindingKind("accuracy-loss", "Accuracy is lost", is_cause=False)

_MOST_NAMED = 3
_ENOUGH = 0.8  # of the error
_LISTED = 10
_MORE_IN_EIGHT_BITS = 0.25
_TOO_LITTLE = 0.1  # layers that cause less of the measured error are not to blame


def find(case: Case) -> Finding | None:
    verdict = judge(case.quality, case.spec.limits) if case.quality else None
    if not verdict or verdict.kept or case.random_inputs or case.variant.name == BASELINE:
        return None
    message = f"It {verdict.phrase}, which misses {verdict.limit}."
    # Errors of different layers are nearly independent, so their powers add up.
    culprits = sorted(
        (
            (10 ** (-error.alone_db / 10), error.layer, step.step, error.alone_db)
            for step in case.variant.steps
            for error in step.errors
            if error.alone_db is not None
        ),
        reverse=True,
    )
    total = sum(noise for noise, *_ in culprits)
    usual = "int4-weights" if case.timed_in("decode") else "int8"
    remedy = f"Compare it with the {usual} preset, which shows each layer's error."
    spec = with_preset(case, usual)
    if any(
        x.prune and x.prune.method == "admm" for x in case.spec.variant(case.variant.name).steps
    ):
        # Its layers make up for each other, so none can be blamed alone.
        culprits, spec = [], None
        remedy = "Bring more calibration samples: pruning gains far more from them than from time."
    elif culprits and _lies_between_layers(case, total):
        culprits, spec = [], None
        message += " No layer loses that much alone, so look to the operators between the layers."
        remedy = (
            "Bring calibration samples like those that score, so that the cast step's self-check "
            "finds those operators, or list their types under its keep."
        )
    if culprits:
        step = culprits[0][2]
        named: dict[str, float] = {}
        for noise, layer, own, _ in culprits[:_MOST_NAMED]:
            if own == step and sum(named.values()) < _ENOUGH * total:
                named[layer] = noise
        all_tried = len(culprits) == sum(len(each.errors) for each in case.variant.steps)
        whole = "the error" if all_tried else "the error that was traced to single layers"
        share = sum(named.values()) / total
        message += f" {share:.0%} of {whole} comes from {', '.join(named)}."
        message += " So it is spread over many layers." * (share < _TOO_LITTLE)
        remedy = f"Add exclude: {json.dumps(list(named))} to its {step} step"
        remedy += ", or let the auto preset choose." if step == "quantize" else "."
        spec = excluding(case, step, list(named))
        if len(named) == sum(len(each.changed) for each in case.variant.steps if each.step == step):
            remedy, spec = f"Those are all its layers, so do without the {step} step.", None
    remedy, spec = _better_remedy(case) or (remedy, spec)
    if preset := _finetuned_counterpart(case):
        remedy = f"Try {preset}, which wins much of it back by fine-tuning. Or: {remedy}"
        spec = with_preset(case, preset)
    if not verdict.certain:
        message += " With so few samples, the miss may be chance."
        remedy = _what_would_tell(verdict) + remedy
    return case.finding(
        KIND,
        message=message,
        evidence={
            "layers": [
                {"layer": layer, "step": step, "share_of_error": noise / total, "alone_db": alone}
                for noise, layer, step, alone in culprits[:_LISTED]
            ]
        },
        remedy=remedy,
        spec=spec,
    )


def _what_would_tell(verdict: Judgement) -> str:
    if not (more := verdict.more_samples):
        return ""
    if verdict.windows:
        return f"Scoring about {verdict.windows + more:,} windows (text.windows) would tell. "
    return f"About {more:,} more samples would tell. "


def _better_remedy(case: Case) -> Remedy | None:
    """Where leaving layers in float would give up far more than is needed."""
    recipe = case.spec.variant(case.variant.name).steps
    quantize = next((step.quantize for step in recipe if step.quantize), None)
    if quantize is None or any(step.prune for step in recipe):
        return None
    if not quantize.scheme.is_blockwise:
        words = (
            "A decoder's activations have outliers, so quantize its weights alone: int8-weights."
        )
        return Remedy(words, with_preset(case, "int8-weights")) if case.timed_in("decode") else None
    if quantize.scheme.bits == 8 or quantize.eight_bit_share == 1:
        return None
    share = min((quantize.eight_bit_share or 0) + _MORE_IN_EIGHT_BITS, 1)
    words = f"Keep more layers in 8 bits: eight_bit_share: {share:g}."
    words += " Or let the auto preset find the least that will do." * bool(case.timed_in("decode"))
    return Remedy(words, with_step(case, "quantize", eight_bit_share=share))


def _lies_between_layers(case: Case, noise_of_layers: float) -> bool:
    """A cast also rounds in operators that have no weights, and so no error of their own."""
    only_casts = all(step.step == "cast" for step in case.variant.steps)
    measured = 10 ** (-case.quality.sqnr_db / 10) if case.quality else 0
    return only_casts and noise_of_layers < _TOO_LITTLE * measured


def _finetuned_counterpart(case: Case) -> str | None:
    steps = case.spec.variant(case.variant.name).steps
    if any(step.finetunes or (step.prune and step.prune.method == "admm") for step in steps):
        return None
    if any(step.prune for step in steps):
        if case.timed_in("decode"):
            return None
        return "sparse-int8" if any(step.quantize for step in steps) else "sparse-finetuned"
    is_coarse = any(
        step.quantize and step.quantize.stated_bits == 4 and not step.is_blockwise for step in steps
    )
    return "int4-adaround" if is_coarse else None
