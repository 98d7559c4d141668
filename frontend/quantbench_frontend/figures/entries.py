"""What the charts are drawn from, whether they show one target or compare several."""

from dataclasses import dataclass

from quantbench.schema.result import Measurement, Quality, Result, VariantResult
from quantbench_frontend.palette import Look, looks
from quantbench_frontend.views.sweep import headline, measurements_on
from quantbench_frontend.views.table.standing import REJECTED, Standing, standing_of


@dataclass(frozen=True)
class Entry:
    """One variant on one target of one run."""

    result: Result
    target: str
    variant: VariantResult
    look: Look
    timed: Measurement | None  # at the one point of the sweep that most charts show
    letter: str = ""  # of its target, where there are several
    among_runs: bool = False  # whose recommendations often lie on one spot, and would overprint

    @property
    def name(self) -> str:
        return f"{self.letter}: {self.variant.name}" if self.letter else self.variant.name

    @property
    def marked_name(self) -> str:
        """For a chart of speed alone, where a rejected variant could look like the winner."""
        return f"{self.name} ({self.standing})" if self.is_rejected else self.name

    @property
    def measurements(self) -> list[Measurement]:
        return measurements_on(self.variant, self.target)

    @property
    def quality(self) -> Quality | None:
        return self.variant.quality_on(self.target)

    @property
    def standing(self) -> Standing:
        return standing_of(self.result, self.variant, self.target)

    @property
    def is_rejected(self) -> bool:
        return self.standing in REJECTED

    @property
    def _is_singled_out(self) -> bool:
        return self.standing == "recommended" and not self.among_runs

    @property
    def tag(self) -> str:
        """What to write beside its marker."""
        is_telling = self._is_singled_out or (self.is_rejected and not self.letter)
        return ": ".join(filter(None, [self.letter, self.standing if is_telling else ""]))

    @property
    def tag_position(self) -> str:
        """Clear of both bars. The recommended one's is long, and keeps off its neighbours' too."""
        return "top left" if self._is_singled_out else "top right"

    @property
    def marked_look(self) -> Look:
        """Hollow if it is rejected."""
        symbol = self.look.symbol
        return self.look._replace(symbol=f"{symbol}-open" if self.is_rejected else symbol)


def entries_on(result: Result, target: str, letter: str = "") -> list[Entry]:
    look_of = looks(result)
    return [
        Entry(result, target, each, look_of[each.name], headline(result, each, target), letter)
        for each in result.variants
    ]
