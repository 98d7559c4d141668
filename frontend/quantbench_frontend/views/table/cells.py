"""One figure of a table, with the small print beneath it."""

from typing import NamedTuple

from quantbench.analysis.speed import is_too_wide
from quantbench.schema.result import Interval, Verdict
from quantbench_frontend import wording


class Cell(NamedTuple):
    """A figure, and its 95% interval. Set one below the other, a table fits a terminal."""

    text: str = ""
    interval: str = ""
    verdict: Verdict | None = None

    def lines(self) -> list[str]:
        first = f"{self.text} {self.verdict or ''}".strip()
        return [line for line in (first, self.interval) if line]


def ratio_cell(ratio: Interval, verdict: Verdict | None = None) -> Cell:
    if is_too_wide(ratio):
        if ratio.low > 1 or ratio.high < 1:
            side, bound = ("over", ratio.low) if ratio.low > 1 else ("under", ratio.high)
            return Cell(f"{side} {wording.hundredths(bound)}×", "very noisy", verdict)
        return Cell("too noisy")
    spread = wording.bounds(ratio, wording.hundredths)
    return Cell(f"{wording.hundredths(ratio.value)}×", spread, verdict)
