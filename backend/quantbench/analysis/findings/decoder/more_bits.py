"""A file that is larger than the bits in its name promise."""

import re

from quantbench.analysis.findings.case import Case, FindingKind
from quantbench.schema.result import Finding

KIND = FindingKind("more-bits-than-named", "The file has more bits than its name", is_cause=False)

_NAMED = re.compile(r"(?<![a-z])(?:u?int|i?q|w)([2-8])(?!\d)|(?<!\d)([2-8])[-_ ]?bit", re.I)
_FOR_SCALES = 1.25  # bits a weight that any block-wise format may need
_TRIFLE = 0.02


def find(case: Case) -> Finding | None:
    real, weights = case.variant.bits_per_weight, case.observed.weights
    found = _NAMED.search(case.variant.name) or _NAMED.search(case.file_name)
    if not (real and weights and found):
        return None
    promised, total = int(found[1] or found[2]), case.observed.size_bytes or 1
    if real <= promised + _FOR_SCALES:
        return None
    sizes = weights.by_type | {"graph and metadata": total - sum(weights.by_type.values())}
    parts = (f"{size / total:.0%} {kind}" for kind, size in sizes.items() if size > _TRIFLE * total)
    remedy = "Compare files at equal sizes, and not by their names."
    if any(4 in step.weight_bits.values() for step in case.variant.steps):
        remedy += (
            " Tables always take 8 bits. For the other layers, eight_bit_share sets how many do."
        )
    return case.finding(
        KIND,
        f"Its name says {promised} bits, and it has {real:.1f} for each weight of the model. Its "
        f"bytes are {', '.join(parts)}.",
        remedy,
        {"named_bits": promised, "bits_per_weight": real, "bytes": dict(sizes)},
    )
