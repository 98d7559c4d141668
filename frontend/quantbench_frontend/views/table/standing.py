"""Whether a variant may be used on a target, in a word or two."""

from typing import Literal

from quantbench.analysis.judgement import judge
from quantbench.schema.options.steps import BASELINE
from quantbench.schema.result import Measurement, Result, VariantResult

Standing = Literal[
    "recommended", "baseline", "not judged",
    "passes", "likely passes", "likely rejected", "rejected",
]  # fmt: skip
REJECTED = ("likely rejected", "rejected")


def standing_of(result: Result, variant: VariantResult, target: str) -> Standing:
    best = result.recommendation
    if best and (best.variant, best.target) == (variant.name, target):
        return "recommended"
    return accuracy_standing(result, variant, target)


def standing_at(result: Result, variant: VariantResult, timed: Measurement) -> Standing:
    """For a list of every point of the sweep, of which only one is recommended."""
    judged = standing_of if timed is result.recommended else accuracy_standing
    return judged(result, variant, timed.target)


def accuracy_standing(result: Result, variant: VariantResult, target: str) -> Standing:
    """It is "likely" while the interval crosses the limit."""
    if variant.name == BASELINE:
        return "baseline"
    quality = None if result.data.random else variant.quality_on(target)
    if not (quality and (verdict := judge(quality, result.limits)).is_measured):
        return "not judged"
    if verdict.kept:
        return "passes" if verdict.certain else "likely passes"
    return "rejected" if verdict.certain else "likely rejected"
