"""Judge a run against a history that has alerts in it. The service and the benchmark share this."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from quantbench.analysis.regressions.detect import (
    JUDGED,
    Regression,
    Rules,
    Suspicion,
    comparable,
    confirm,
    seems_well,
    suspect,
)
from quantbench.analysis.regressions.series import Quantity, Snapshot

AlertState = Literal["open", "acknowledged", "accepted", "resolved"]
ACTIVE: tuple[AlertState, ...] = ("open", "acknowledged")
_OF_THE_FILE = ("model", "recipe")


class Raised(Protocol):
    """An alert, as far as it bears on later runs."""

    state: AlertState
    run_id: int | None
    resolved_by: int | None  # a run
    regressions: tuple[Regression, ...]


@dataclass(frozen=True)
class Judge:
    history: Sequence[Snapshot]  # oldest first
    alerts: Sequence[Raised]
    rules: Rules

    def suspicions(self, now: Snapshot) -> list[Suspicion]:
        """What calls for a confirming run. That which is known, and as it was, does not."""
        found = (
            suspect(self._good(now, key, quantity), now, key, quantity, self.rules)
            for key in now.series
            for quantity in JUDGED
            if not self._known(key, quantity) or self._differs(self.history[-1], now, key)
        )
        return list(filter(None, found))

    def confirmed(self, now: Snapshot, again: Snapshot) -> list[Regression]:
        checked = (each for each in self.suspicions(now) if each.key in again.series)
        return list(filter(None, (confirm(each, now, again, self.rules) for each in checked)))

    def is_news(self, regression: Regression) -> bool:
        alike = self._known(regression.series, regression.quantity)
        known = (
            x for x in alike if x.cause in _OF_THE_FILE or regression.cause not in _OF_THE_FILE
        )
        return all(regression.growth >= each.growth * self.rules.least for each in known)

    def is_over(self, alert: Raised, now: Snapshot, again: Snapshot | None) -> bool:
        """Whether all of it that this run measured is well again."""
        status = {(x.series, x.quantity) for x in self.confirmed(now, again)} if again else set()
        then = next((each for each in self.history if each.run_id == alert.run_id), None)

        def is_well(regression: Regression) -> bool:
            key, quantity = regression.series, regression.quantity
            # Without a change, such a cause cannot have gone: a good figure would be luck.
            is_lasting = regression.cause in _OF_THE_FILE
            if (key, quantity) in status or (
                is_lasting and then and not self._differs(then, now, key)
            ):
                return False
            good = self._good(now, key, quantity)
            if quantity == "latency" and is_lasting and good:
                paired = again and key in again.series and again.series[key].over_earlier
                if paired or good[-1].series[key].file == now.series[key].file:
                    return not paired or paired.value < self.rules.least
            return seems_well(good, now, regression, self.rules)

        failed = now.recipes.keys() - {each.variant for each in now.series.values()}
        measured = [each for each in alert.regressions if each.series in now.series]
        is_unknown = not measured or any(each.variant in failed for each in alert.regressions)
        return not is_unknown and all(map(is_well, measured))

    def _good(self, now: Snapshot, key: str, quantity: Quantity) -> list[Snapshot]:
        runs, about = self.history, list(self._about(key, quantity))
        start = max((x.run_id or 0 for x, _ in about if x.state == "accepted"), default=0)
        for alert, regression in about:
            if alert.state != "accepted":
                bad = range(regression.since_run_id, alert.resolved_by or now.run_id)
                runs = [each for each in runs if each.run_id not in bad or each.run_id == start]
        return comparable([each for each in runs if each.run_id >= start], now, key, quantity)

    def _known(self, key: str, quantity: Quantity) -> list[Regression]:
        about = self._about(key, quantity) if self.history else ()
        return [regression for alert, regression in about if alert.state in ACTIVE]

    def _about(self, key: str, quantity: Quantity) -> Iterator[tuple[Raised, Regression]]:
        for alert in self.alerts:
            for each in alert.regressions:
                if (each.series, each.quantity) == (key, quantity):
                    yield alert, each

    @staticmethod
    def _differs(then: Snapshot, now: Snapshot, key: str) -> bool:
        figures = now.series[key]
        return (
            key not in then.series
            or then.series[key].file != figures.file
            or then.model_version != now.model_version
            or not then.ran_like(now, figures.target)
        )
