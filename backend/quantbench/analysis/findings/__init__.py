"""Findings: one small rule over recorded evidence to a file, and one line for it here."""

from collections.abc import Callable

from quantbench.analysis.findings.accuracy_loss import accuracy_loss
from quantbench.analysis.findings.case import Case
from quantbench.analysis.findings.fp16_overflow import fp16_overflow
from quantbench.analysis.findings.int8_saturation import int8_saturation
from quantbench.result import Finding

__all__ = ["Case", "findings_for"]

RULES: tuple[Callable[[Case], Finding | None], ...] = (
    int8_saturation,
    accuracy_loss,
    fp16_overflow,
)


def findings_for(case: Case) -> list[Finding]:
    return [finding for rule in RULES if (finding := rule(case))]
