"""What the charts are drawn from, whether they show one target or compare several."""

from dataclasses import dataclass

from quantbench.schema.result import Measurement, Quality, Result, VariantResult
from quantbench_frontend.palette import Look, looks
from quantbench_frontend.views.sweep import headline, measurements_on


@dataclass(frozen=True)
class Entry:
    """One variant on one target of one run."""

    result: Result
    target: str
    variant: VariantResult
    look: Look
    timed: Measurement | None  # at the one point of the sweep that most charts show
    letter: str = ""  # of its target, where there are several

    @property
    def name(self) -> str:
        return f"{self.letter}: {self.variant.name}" if self.letter else self.variant.name

    @property
    def measurements(self) -> list[Measurement]:
        return measurements_on(self.variant, self.target)

    @property
    def quality(self) -> Quality | None:
        return self.variant.quality_on(self.target)

    @property
    def is_recommended(self) -> bool:
        best = self.result.recommendation
        return best is not None and (best.variant, best.target) == (self.variant.name, self.target)


def entries_on(result: Result, target: str) -> list[Entry]:
    look_of = looks(result)
    return [
        Entry(result, target, variant, look_of[variant.name], headline(result, variant, target))
        for variant in result.variants
    ]
