"""The model fixes its batch size, and what was done about it."""

from quantbench.analysis.findings.case import Case, FindingKind
from quantbench.schema.result import Finding

KIND = FindingKind("fixed-batch", "The batch size is fixed", is_cause=False)


def find(case: Case) -> Finding | None:
    if (fixed := case.observed.fixed_batch) is None:
        return None
    done = (
        "Other sizes were timed on a copy that was rewritten to take any, after a check that it "
        "gives the same outputs."
        if fixed.copy_file
        else f"Other sizes were skipped, because {fixed.obstacle}."
    )
    return case.finding(
        KIND,
        f"The model only takes a batch of {fixed.size}. {done}",
        "Export it with a dynamic batch axis"
        + (", or use the copy under variants/any-batch." if fixed.copy_file else "."),
        fixed.model_dump(mode="json", exclude={"copy_file"}, exclude_none=True),
    )
