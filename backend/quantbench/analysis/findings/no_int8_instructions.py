"""no-int8-instructions: the device lacks the instructions that make int8 fast."""

from quantbench.analysis.findings.case import Case
from quantbench.result import Finding

_TELLING_SHARE = 0.15


def no_int8_instructions(case: Case) -> Finding | None:
    environment = case.target.environment
    if not case.disappoints or environment.get("int8_instructions") != [] or not case.profile:
        return None
    if (ms := case.profile.ms_of("integer")) < _TELLING_SHARE * case.profile.ms:
        return None
    return case.finding(
        "no-int8-instructions",
        "This device has no instructions for int8 dot products, such as VNNI, so its integer "
        f"kernels, {ms / case.profile.ms:.0%} of the time, take several steps for each.",
        "Measure on the hardware that you will deploy to. Intel since Cascade Lake, AMD since "
        "Zen 4 and Arm since Cortex-A75 have them.",
        {"instruction_sets": environment.get("instruction_sets"), "integer_ms": ms},
    )
