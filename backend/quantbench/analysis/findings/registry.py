"""One line for each finding. Its module has a `KIND`, and a function `find`."""

from quantbench.analysis.findings import no_known_cause
from quantbench.analysis.findings.case import Case, FindingKind
from quantbench.analysis.findings.decoder import (
    copied_cache,
    float_arithmetic,
    float_head,
    memory_bound,
    more_bits,
    slower_prefill,
    weights_widened,
)
from quantbench.analysis.findings.model import (
    accuracy_loss,
    fixed_batch,
    overhead_bound,
    short_of_samples,
    speedup_ceiling,
    unfused_batchnorm,
)
from quantbench.analysis.findings.precision import (
    conversion_overhead,
    float32_between,
    fp16_overflow,
    int8_not_executed,
    int8_saturation,
    no_16bit_instructions,
    no_int8_instructions,
    slow_int8_kernels,
)
from quantbench.analysis.findings.sparsity import no_sparse_kernels, sparse_not_chosen
from quantbench.analysis.findings.target import (
    launch_bound,
    noisy_machine,
    provider_fallback,
    restricted_cores,
    untuned_kernels,
)
from quantbench.schema.result import Finding

_RULES = (
    int8_not_executed,
    weights_widened,
    float_arithmetic,
    float_head,
    slower_prefill,
    memory_bound,
    copied_cache,
    slow_int8_kernels,
    no_int8_instructions,
    no_16bit_instructions,
    provider_fallback,
    conversion_overhead,
    float32_between,
    launch_bound,
    no_sparse_kernels,
    sparse_not_chosen,
    speedup_ceiling,
    overhead_bound,
    untuned_kernels,
    unfused_batchnorm,
    int8_saturation,
    accuracy_loss,
    short_of_samples,
    fp16_overflow,
    restricted_cores,
    noisy_machine,
    fixed_batch,
    more_bits,
)
KINDS: dict[str, FindingKind] = {rule.KIND.code: rule.KIND for rule in (*_RULES, no_known_cause)}


def findings_for(case: Case) -> list[Finding]:
    """Ranked by the time that they explain. Those that explain none follow, in the order above."""
    found: list[Finding] = [finding for rule in _RULES if (finding := rule.find(case))]
    if not any(KINDS[each.code].is_cause for each in found) and (none := no_known_cause.find(case)):
        found.insert(0, none)
    return sorted(found, key=lambda each: -(each.explains_ms or 0))
