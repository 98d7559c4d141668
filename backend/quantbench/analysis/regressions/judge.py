"""Judge a run against a history that has alerts in it. The service and the benchmark share this."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import Literal, Protocol

from quantbench.analysis.regressions.detect import JUDGED, comparable, confirm, suspect
from quantbench.analysis.regressions.latency import Evidence, is_as_fast_again
from quantbench.analysis.regressions.series import Figures, Quantity, Snapshot
from quantbench.analysis.regressions.terms import (
    LOOKBACK,
    OF_THE_FILE,
    Regression,
    Rules,
    Suspicion,
)
from quantbench.schema.spec import Timing

AlertState = Literal["open", "acknowledged", "accepted", "resolved"]
ACTIVE: tuple[AlertState, ...] = ("open", "acknowledged")

MOST_CONFIRMING_RUNS = 4
DISTURBED_RUNS, OF_THE_LAST = 3, 10  # that make a host unsteady
STEADY_RUNS = 30  # that make it steady again
_LOADS_TO_BE_SURE, _MOST_LOADS, _MOST_SECONDS = 6, 20, 3600


class Raised(Protocol):
    """An alert, as far as it bears on later runs."""

    state: AlertState
    run_id: int | None
    resolved_by: int | None  # a run
    regressions: tuple[Regression, ...]

    @property
    def cause(self) -> str: ...


def is_notice(alert: Raised) -> bool:
    """That the host is unsteady. It stands for all that the host does meanwhile."""
    return alert.cause == "host" and not alert.regressions


def confirming_timing(usual: Timing, earlier_tries: int) -> Timing:
    """Each try has twice the loads of the last, and so more chances of a calm moment."""
    first = max(usual.loads, min(2 * usual.loads, _LOADS_TO_BE_SURE))
    loads = min(first * 2**earlier_tries, _MOST_LOADS)
    seconds = min(usual.seconds * loads / usual.loads, _MOST_SECONDS)
    return usual.model_copy(update={"loads": loads, "seconds": seconds})


@dataclass(frozen=True)
class Judge:
    history: Sequence[Snapshot]  # oldest first
    alerts: Sequence[Raised]
    rules: Rules
    now: Snapshot
    confirming: Sequence[Snapshot] = ()  # the runs so far that repeated `now`

    @cached_property
    def suspicions(self) -> list[Suspicion]:
        """What calls for a confirming run. That which is known, and as it was, does not."""
        host_too = not any(x.cause == "host" and x.state in ACTIVE for x in self.alerts)
        found = (
            suspect(self._good(key, what), self.now, key, what, self.rules, host_too=host_too)
            for key in self.now.series
            for what in JUDGED
            if all(each.cause == "host" for each in self._known(key, what))
            or self._differs(self.history[-1], key)
        )
        return list(filter(None, found))

    @property
    def wants_another_run(self) -> bool:
        if not self.confirming:
            return bool(self.suspicions)
        # Whatever kept a series out of the last one would keep it out of the next.
        is_open = any(x.is_open for x in self._timings if x.runs[-1] is self.confirming[-1])
        # What is sure is told at once. The rest is doubtful, so the next run takes it up.
        is_sure = any(each.cause != "host" for each in self._news)
        return is_open and not is_sure and len(self.confirming) < MOST_CONFIRMING_RUNS

    @cached_property
    def doubtful(self) -> tuple[str, ...]:
        """The series that looked worse, and were neither confirmed nor cleared."""
        unchecked = (each.key for each in self.suspicions if len(self._runs(each.key)) == 1)
        unsure = (x.suspicion.key for x in self._timings if x.is_open and x.leans_slower)
        return tuple(dict.fromkeys([*unchecked, *unsure]))

    @property
    def news(self) -> list[Regression]:
        """A host is told of as slower once. If it is so again, it is unsteady."""
        return [x for x in self._news if x.cause != "host" or not self._was_the_host_lately]

    @property
    def is_newly_unsteady(self) -> bool:
        if any(is_notice(each) and each.state in ACTIVE for each in self.alerts):
            return False
        is_slower_again = self._was_the_host_lately and any(x.cause == "host" for x in self._news)
        is_disturbed = self._was_disturbed(self._calmed) and self.disturbed_runs >= DISTURBED_RUNS
        return is_slower_again or is_disturbed

    @property
    def disturbed_runs(self) -> int:
        return sum(map(self._was_disturbed, self.latest(OF_THE_LAST)))

    @property
    def over(self) -> list[Raised]:
        """The active alerts of which all that this run measured is well again."""
        active = (each for each in self.alerts if each.state in ACTIVE)
        return [x for x in active if (self._is_steady(x) if is_notice(x) else self._is_over(x))]

    def latest(self, count: int) -> Sequence[Snapshot]:
        return [*self.history, self._calmed][-count:]

    @cached_property
    def _calmed(self) -> Snapshot:
        return self.now.calmed_by(self.confirming)

    @cached_property
    def _timings(self) -> list[Evidence]:
        slower = (each for each in self.suspicions if each.quantity == "latency")
        return [Evidence(x, runs, self.rules) for x in slower if (runs := self._runs(x.key))[1:]]

    @cached_property
    def _confirmed(self) -> list[Regression]:
        checked = ((x, runs) for x in self.suspicions if (runs := self._runs(x.key))[1:])
        return list(filter(None, (confirm(each, runs, self.rules) for each, runs in checked)))

    @cached_property
    def _news(self) -> list[Regression]:
        return list(filter(self._is_news, self._confirmed))

    def _runs(self, key: str) -> list[Snapshot]:
        return [self.now, *(each for each in self.confirming if key in each.series)]

    def _is_news(self, regression: Regression) -> bool:
        """A known slowdown hides a new one only if its cause is at least as exact."""
        rank = {"host": 0} | dict.fromkeys(OF_THE_FILE, 2)
        alike = self._known(regression.series, regression.quantity)
        known = (x for x in alike if rank.get(x.cause, 1) >= rank.get(regression.cause, 1))
        return all(regression.growth >= each.growth * self.rules.least for each in known)

    @property
    def _was_the_host_lately(self) -> bool:
        oldest = self.latest(LOOKBACK)[0].run_id
        own = (each for each in self.alerts if each.cause == "host" and each.state != "accepted")
        return any((each.resolved_by or self.now.run_id) >= oldest for each in own)

    def _was_disturbed(self, run: Snapshot) -> bool:
        return any(
            not each.is_calm or each.latency.value > each.judged_latency.value * self.rules.least
            for each in run.series.values()
        )

    def _is_steady(self, notice: Raised) -> bool:
        runs = self.latest(STEADY_RUNS)
        if runs[0].run_id <= (notice.run_id or 0) or any(map(self._was_disturbed, runs)):
            return False
        times = (_reference_times(runs, key) for key in self.now.series)
        return all(max(each) <= median(each) * self.rules.least**2 for each in times if each)

    def _is_over(self, alert: Raised) -> bool:
        now = self._calmed
        still = {(each.series, each.quantity) for each in self._confirmed}
        then = next((each for each in self.history if each.run_id == alert.run_id), None)

        def is_well(regression: Regression) -> bool:
            key, quantity = regression.series, regression.quantity
            # Without a change, such a cause cannot have gone: a good figure would be luck.
            is_lasting = regression.cause in OF_THE_FILE
            if key in self.doubtful or (key, quantity) in still:
                return False
            if (is_lasting and then and not self._differs(then, key)) or not (
                good := self._good(key, quantity)
            ):
                return False
            if quantity != "latency":
                return suspect(good, now, key, quantity, self.rules) is None
            if is_lasting and good[-1].series[key].file == now.series[key].file:
                return True
            paired = [x.series[key] for x in self._runs(key) if x.series[key].over_earlier]
            if is_lasting and paired:
                return _is_no_slower(paired[-1], self.rules)
            return is_as_fast_again(good, now, regression, self.rules)

        failed = now.recipes.keys() - {each.variant for each in now.series.values()}
        measured = [each for each in alert.regressions if each.series in now.series]
        is_unknown = not measured or any(each.variant in failed for each in alert.regressions)
        return not is_unknown and all(map(is_well, measured))

    def _good(self, key: str, quantity: Quantity) -> list[Snapshot]:
        runs, about = self.history, list(self._about(key, quantity))
        start = max((x.run_id or 0 for x, _ in about if x.state == "accepted"), default=0)
        for alert, regression in about:
            if alert.state != "accepted":
                bad = range(regression.since_run_id, alert.resolved_by or self.now.run_id)
                runs = [each for each in runs if each.run_id not in bad or each.run_id == start]
        return comparable([each for each in runs if each.run_id >= start], self.now, key, quantity)

    def _known(self, key: str, quantity: Quantity) -> list[Regression]:
        about = self._about(key, quantity) if self.history else ()
        return [regression for alert, regression in about if alert.state in ACTIVE]

    def _about(self, key: str, quantity: Quantity) -> Iterator[tuple[Raised, Regression]]:
        for alert in self.alerts:
            for each in alert.regressions:
                if (each.series, each.quantity) == (key, quantity):
                    yield alert, each

    def _differs(self, then: Snapshot, key: str) -> bool:
        figures = self.now.series[key]
        return (
            key not in then.series
            or then.series[key].file != figures.file
            or then.model_version != self.now.model_version
            or not then.ran_like(self.now, figures.target)
        )


def _reference_times(runs: Sequence[Snapshot], key: str) -> list[float]:
    every = (each.series[key] for each in runs if key in each.series)
    return [x.judged_latency.value / x.over_reference for x in every if x.over_reference]


def _is_no_slower(paired: Figures, rules: Rules) -> bool:
    ratio = paired.over_earlier
    return ratio is not None and (ratio.value if paired.is_calm else ratio.high) < rules.least
