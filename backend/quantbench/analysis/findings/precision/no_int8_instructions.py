"""The device, or the compiled code, lacks what makes int8 fast."""

import re

from quantbench.analysis.findings.case import Case, FindingKind
from quantbench.analysis.findings.remedies import with_option
from quantbench.schema.result import Finding

KIND = FindingKind("no-int8-instructions", "No int8 instructions ran", is_cause=True)

_TELLING_SHARE = 0.15
_ON_A_CPU = "VNNI", "Intel since Cascade Lake, AMD since Zen 4 and Arm since Cortex-A75"
_ON_A_GPU = "dp4a or tensor cores", "NVIDIA's GPUs since compute capability 6.1"
_DOT_PRODUCTS = re.compile("vpdp|pmadd|dot|dp4a|mma")


def find(case: Case) -> Finding | None:
    return _in_the_device(case) or _in_the_compiled_code(case)


def _in_the_device(case: Case) -> Finding | None:
    environment = case.target.environment
    if not case.disappoints or environment.get("int8_instructions") != [] or not case.profile:
        return None
    if (ms := case.profile.ms_of("integer")) < _TELLING_SHARE * case.profile.ms:
        return None
    such_as, who_has = _ON_A_CPU if case.is_on_cpu else _ON_A_GPU
    return case.finding(
        KIND,
        f"This device has no instructions for int8 dot products, such as {such_as}, so its integer "
        f"kernels, {ms / case.profile.ms:.0%} of the time, take several steps for each.",
        f"Measure on the hardware that you will deploy to. {who_has} have them.",
        {"instruction_sets": environment.get("instruction_sets"), "integer_ms": ms},
    )


def _in_the_compiled_code(case: Case) -> Finding | None:
    counts = case.focus.observed.get("instructions") if case.focus else None
    layers = case.profile.layers if case.profile else ()
    if not isinstance(counts, dict) or all(layer.weights != "integer" for layer in layers):
        return None
    if any(map(_DOT_PRODUCTS.search, counts)):
        return None
    is_naive = case.target.options.get("graph") == "naive"
    instead = f" It multiplies with {', '.join(counts)}." if counts else ""
    return case.finding(
        KIND,
        f"The code that was compiled for it holds no int8 dot product.{instead}",
        "Set graph: lowered."
        if is_naive
        else "They need 8-bit activations, and plain convolutions or MatMuls.",
        {"instructions": counts},
        spec=with_option(case, graph=["naive", "lowered"]) if is_naive else None,
    )
