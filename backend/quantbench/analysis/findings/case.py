"""What a rule may look at."""

from dataclasses import dataclass

from quantbench.evidence import Observed
from quantbench.result import Limits, Quality, Target, VariantResult


@dataclass(frozen=True)
class Case:
    """One variant that ran on one target."""

    variant: VariantResult
    target: Target
    observed: Observed
    quality: Quality
    limits: Limits
    random_inputs: bool
