"""Findings: one small rule over recorded evidence to a file, and one line for it here."""

from collections.abc import Callable

from quantbench.analysis.findings.case import Case
from quantbench.analysis.findings.model.accuracy_loss import accuracy_loss
from quantbench.analysis.findings.model.fixed_batch import fixed_batch
from quantbench.analysis.findings.model.overhead_bound import overhead_bound
from quantbench.analysis.findings.model.speedup_ceiling import speedup_ceiling
from quantbench.analysis.findings.model.unfused_batchnorm import unfused_batchnorm
from quantbench.analysis.findings.no_known_cause import no_known_cause
from quantbench.analysis.findings.precision.conversion_overhead import conversion_overhead
from quantbench.analysis.findings.precision.fp16_overflow import fp16_overflow
from quantbench.analysis.findings.precision.int8_not_executed import int8_not_executed
from quantbench.analysis.findings.precision.int8_saturation import int8_saturation
from quantbench.analysis.findings.precision.no_16bit_instructions import no_16bit_instructions
from quantbench.analysis.findings.precision.no_int8_instructions import (
    no_int8_instructions,
    none_in_the_compiled_code,
)
from quantbench.analysis.findings.precision.slow_int8_kernels import slow_int8_kernels
from quantbench.analysis.findings.sparsity.no_sparse_kernels import no_sparse_kernels
from quantbench.analysis.findings.sparsity.sparse_not_chosen import (
    sparse_not_chosen,
    sparse_not_chosen_by_the_log,
)
from quantbench.analysis.findings.target.noisy_machine import noisy_machine
from quantbench.analysis.findings.target.provider_fallback import provider_fallback
from quantbench.analysis.findings.target.restricted_cores import restricted_cores
from quantbench.analysis.findings.target.untuned_kernels import untuned_kernels
from quantbench.schema.result import Finding

__all__ = ["Case", "findings_for"]

Rule = Callable[[Case], Finding | None]

# Each of these can be why a variant is not faster.
CAUSES: tuple[Rule, ...] = (
    int8_not_executed,
    slow_int8_kernels,
    no_int8_instructions,
    none_in_the_compiled_code,
    no_16bit_instructions,
    provider_fallback,
    conversion_overhead,
    no_sparse_kernels,
    sparse_not_chosen,
    sparse_not_chosen_by_the_log,
    speedup_ceiling,
    overhead_bound,
)
REMARKS: tuple[Rule, ...] = (
    untuned_kernels,
    unfused_batchnorm,
    int8_saturation,
    accuracy_loss,
    fp16_overflow,
    restricted_cores,
    noisy_machine,
    fixed_batch,
)


def findings_for(case: Case) -> list[Finding]:
    """Ranked by the time that they explain. Those that explain none follow, in the order above."""
    causes = _apply(CAUSES, case) or _apply((no_known_cause,), case)
    return sorted(causes + _apply(REMARKS, case), key=lambda each: -(each.explains_ms or 0))


def _apply(rules: tuple[Rule, ...], case: Case) -> list[Finding]:
    return [finding for rule in rules if (finding := rule(case))]
