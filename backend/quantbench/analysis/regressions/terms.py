"""What the rules of detection take and give."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from quantbench.analysis.regressions.series import Figures, Quantity, Snapshot
from quantbench.record import Record
from quantbench.schema.result import Interval

Cause = Literal["model", "recipe", "software", "host", "unknown"]
# What a time was set against: the last good file in the same rounds, or the earlier runs'
# times, over the reference workload's or by themselves.
Basis = Literal["earlier-file", "reference", "history"]
Read = Callable[[Figures], float | None]

OF_THE_FILE = ("model", "recipe")
LOOKBACK, RECENT = 50, 20  # runs
WORTH_A_RERUN = 0.02  # the chance that noise alone gives it


class Regression(Record):
    series: str
    variant: str
    title: str
    quantity: Quantity
    cause: Cause
    before: float  # as measured, like `after`
    after: float
    good_run_id: int
    since_run_id: int  # the first that shows it, which for a drift is long before the alert
    detail: str | None = None  # where `before` and `after` do not show it
    # Of a latency. The host's own speed cancels in the ratio, which so is not after / before.
    before_interval: Interval | None = None
    after_interval: Interval | None = None
    ratio: Interval | None = None
    basis: Basis | None = None

    @property
    def growth(self) -> float:
        """Above 1, whichever way is the worse."""
        if self.ratio:
            return self.ratio.value
        return max(self.after, self.before) / max(min(self.after, self.before), 1e-12)


@dataclass(frozen=True)
class Rules:
    threshold_percent: float = 5.0
    max_drop: float = 1.0  # as in a spec

    @property
    def least(self) -> float:
        return 1 + self.threshold_percent / 100

    @property
    def half(self) -> float:
        """Half the threshold calls for a second look, since one run may understate a change."""
        return float(self.least**0.5)


@dataclass(frozen=True)
class Suspicion:
    key: str
    quantity: Quantity
    good: Sequence[Snapshot]  # to judge it against, oldest first
    last_good: Snapshot
    since_run_id: int
    drifted: Read | None = None  # the reading that has a change point


def blame(good: Snapshot, now: Snapshot, key: str, *, file_too: bool) -> Cause:
    figures = now.series[key]
    if file_too and good.model_version != now.model_version:
        return "model"
    if file_too and good.recipes.get(figures.variant) != now.recipes.get(figures.variant):
        return "recipe"
    return "unknown" if good.ran_like(now, figures.target) else "software"


def values_of(runs: Sequence[Snapshot], key: str, read: Read) -> list[float]:
    return [value for run in runs if (value := read(run.series[key]))]
