"""A trained variant that has learned its calibration samples, more than the model."""

from quantbench.analysis.findings.case import Case, FindingKind
from quantbench.analysis.judgement import judge
from quantbench.analysis.quality import error_in_words
from quantbench.schema.result import Finding

KIND = FindingKind("short-of-samples", "Training is short of samples", is_cause=False)

_LEAST_GAP_DB = 3  # twice the error
_MOST_LOST_LATER_DB = 6  # beyond this, under a quarter of the error is the training's


def find(case: Case) -> Finding | None:
    fit = next((step.fit for step in reversed(case.variant.steps) if step.fit), None)
    if not (fit and case.quality) or judge(case.quality, case.spec.limits).kept:
        return None
    if fit.learned_db - fit.set_aside_db < _LEAST_GAP_DB:
        return None
    if fit.set_aside_db - case.quality.sqnr_db > _MOST_LOST_LATER_DB:
        return None
    remedy = "More samples would help, and they need no labels. Bring several times as many."
    if fit.unused:
        remedy = (
            f"More samples would help, and {fit.unused:,} of yours went unused. Leave out the "
            "step's data_size and iterations, and see its notes."
        )
    return case.finding(
        KIND,
        message=(
            f"It fits the {fit.learned_from:,} samples that it learned from much better than "
            f"others: its output error is {error_in_words(fit.learned_db)}, against "
            f"{error_in_words(fit.set_aside_db)} on {fit.set_aside:,} held out."
        ),
        evidence=fit.model_dump(),
        remedy=remedy,
    )
