"""A variant is built once for each form that its targets need, and each has its own notes."""

from quantbench.schema.result import Result, StepReport, VariantResult


def steps_by_form(
    result: Result, variant: VariantResult
) -> list[tuple[list[str], tuple[StepReport, ...]]]:
    """With the labels of their targets, unless all have the same."""
    if not variant.steps_elsewhere:
        return [([], variant.steps)]
    scored = [target for target in result.targets if variant.quality_on(target.id)]
    every = [variant.steps_on(target.id) for target in scored]
    return [
        ([target.label for target, own in zip(scored, every, strict=True) if own == steps], steps)
        for index, steps in enumerate(every)
        if steps not in every[:index]
    ]
