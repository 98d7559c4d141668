"""Whether a series has become slower, and why.

There are three kinds of evidence, the surest first: a new file's time over the last good file's in
the same rounds; its time over the reference workload's, against earlier runs; and its time alone.
A timing that other work disturbed is never set against a calm one.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist, geometric_mean, median
from typing import NamedTuple

from quantbench.analysis.regressions.change_points import (
    Shift,
    change_point,
    change_points,
    sudden,
)
from quantbench.analysis.regressions.series import Figures, Snapshot
from quantbench.analysis.regressions.terms import (
    RECENT,
    WORTH_A_RERUN,
    Basis,
    Cause,
    Read,
    Regression,
    Rules,
    Suspicion,
    blame,
    values_of,
)
from quantbench.schema.result import Interval

_FALSE_ALERTS = 0.001  # of one run, shared among its series
_FALSE_AFTER_A_CHANGE = 0.02  # of a file or a library, which few runs have
_RUNS_TO_KNOW_A_HOST = 8  # a shared one has slow spells, which are no news
_RUNS_OF_A_CREEP = 3
_TO_RULE_OUT = 1.4  # times the reach of a 95% interval, since timings have long tails
# A host's slow spell does not slow all work alike: this power of it may stay in a ratio.
_LEFT_OF_A_SPELL = 0.15


class Slowdown(NamedTuple):
    cause: Cause
    ratio: Interval
    basis: Basis
    seen: Figures


def suspect_slowdown(
    good: Sequence[Snapshot], now: Snapshot, key: str, rules: Rules, *, host_too: bool
) -> Suspicion | None:
    """Without `host_too`, a slower host is known already, and so is not worth a run."""
    figures, calm = now.series[key], _since_it_last_improved(_calm(good, key), key, rules)
    last_good = (calm or good)[-1]
    found = Suspicion(key, "latency", [*calm, *_disturbed(good, key)], last_good, now.run_id)
    if not figures.is_calm:
        return found if _is_worth_repeating(good, now, key, rules) else None
    alike = _telling(calm, now, key, _relative, rules)
    if drift := _drift([*alike, now], key, _relative, rules):
        return drift
    if figures.file != last_good.series[key].file:
        return _from_before_it_crept(found, alike, rules)
    shifts = _shifts(calm, now, key, (_relative,), rules)
    if any(_is_odd(each, rules) or _may_hide_a_step(each, alike, rules) for each in shifts):
        return found
    # The time alone comes last, or each swing of the host would cut the history short.
    if not host_too and last_good.ran_like(now, figures.target):
        return None
    is_odd = any(_is_odd(each, rules) for each in _shifts(calm, now, key, (_absolute,), rules))
    return _drift([*calm, now], key, _absolute, rules) or (found if is_odd else None)


def is_as_fast_again(
    good: Sequence[Snapshot], now: Snapshot, regression: Regression, rules: Rules
) -> bool:
    key, figures = regression.series, now.series[regression.series]
    alike = _calm(good, key) if figures.is_calm else []
    ratios = [each.ratio for each in _shifts(alike, now, key, (_relative, _absolute), rules)]
    that_count = {"host": ratios[-1:], "software": ratios}.get(regression.cause, ratios[:1])
    return bool(that_count) and max(that_count) < rules.half


@dataclass(frozen=True)
class Evidence:
    """A suspicion, with the run that raised it and then the confirming runs so far."""

    suspicion: Suspicion
    runs: Sequence[Snapshot]
    rules: Rules

    @cached_property
    def slowdown(self) -> Slowdown | None:
        return next(self._slowdowns(), None)

    @property
    def is_open(self) -> bool:
        """Whether one more run could tell what these cannot."""
        if self.slowdown:
            return False
        if (paired := self._paired) and (ratio := paired.over_earlier):
            may_be_slower = ratio.high >= self.rules.least or paired.calm_loads == 1
            if may_be_slower and (ratio.value >= self.rules.half or not paired.is_calm):
                return True
        if not (history := _calm(self.suspicion.good, self._key)):
            return False
        if not self._is_calm_enough:
            return True
        found = {read: self._against(history, self._calm_runs, read) for read in self._reads}
        alike = _telling(history, self.runs[0], self._key, _relative, self.rules)
        if (shift := found[_relative]) and _may_hide_a_step(shift, alike, self.rules):
            return True
        shifts = filter(None, found.values())
        return any(x.ratio >= self.rules.least and x.chance < WORTH_A_RERUN for x in shifts)

    @property
    def leans_slower(self) -> bool:
        """Of one that stays open: whether its figures are unfit for a baseline."""
        if self._paired and self._paired.over_earlier:
            return self._paired.over_earlier.value >= self.rules.least
        shift = self._against(_calm(self.suspicion.good, self._key), self._calm_runs, _relative)
        return shift.ratio >= self.rules.least if shift else bool(self._calm_runs)

    def _slowdowns(self) -> Iterator[Slowdown]:
        now, last_good = self.runs[0], self.suspicion.last_good
        may_be_the_file = last_good.series[self._key].file != now.series[self._key].file
        if (paired := self._paired) and (ratio := paired.over_earlier):
            if self._convicts(paired, ratio):
                cause = blame(last_good, now, self._key, file_too=True)
                yield Slowdown(cause, ratio, "earlier-file", paired)
            may_be_the_file = ratio.low > 1
            if not may_be_the_file and paired.is_calm and self._may_be_slower(ratio):
                return  # the cause waits for a run that tells whether it is the file
        if self._is_calm_enough:
            yield from self._against_calm_runs(may_be_the_file)
        elif not self._calm_runs:
            yield from self._against_disturbed_runs(may_be_the_file)

    def _may_be_slower(self, ratio: Interval) -> bool:
        return ratio.value >= self.rules.half and ratio.high >= self.rules.least

    def _convicts(self, paired: Figures, ratio: Interval) -> bool:
        share, least = 1 / len(self.runs[0].series), self.rules.least
        widening = NormalDist().inv_cdf(0.025 * share) / NormalDist().inv_cdf(0.025)
        low = ratio.value * math.pow(ratio.low / ratio.value, widening)
        if not paired.is_calm:
            return low >= least
        # One load has luck of its own, which its interval cannot see.
        return ratio.value >= least and low > 1 and paired.calm_loads != 1

    def _against_calm_runs(self, may_be_the_file: bool) -> Iterator[Slowdown]:
        key, rules, runs = self._key, self.rules, self._calm_runs
        history, seen = _calm(self.suspicion.good, key), runs[-1].series[key]
        before, after = (values_of(each, key, _reference) for each in (history, runs))
        host = sudden(before, after).ratio if before and after else None
        for read in (_relative, _absolute):
            shift = self._against(history, runs, read, to_convict=True)
            latest = self._against(history, runs[-1:], read)
            if not (shift and latest and shift.ratio >= rules.least and latest.ratio >= rules.half):
                continue
            is_all = read is _absolute and host is not None and host**2 > shift.ratio
            # The time alone convicts a file only if there is nothing better to go by.
            is_the_file = may_be_the_file and (read is _relative or not (host or self._paired))
            cause = blame(self.suspicion.last_good, runs[0], key, file_too=is_the_file)
            if not (self._is_sure(shift, cause) or read is self.suspicion.drifted):
                continue
            if cause != "unknown":
                yield _slowdown(cause, shift, read, seen)
            elif read is _relative:
                if runs[1:] and math.log(shift.ratio) > _LEFT_OF_A_SPELL * abs(math.log(host or 1)):
                    yield _slowdown(cause, shift, read, seen)
            elif is_all and len(history) >= _RUNS_TO_KNOW_A_HOST:
                slowest_but_one = sorted(values_of(history, key, read))[-2]
                if min(values_of(runs, key, read)) > slowest_but_one * rules.least:
                    yield _slowdown("host", shift, read, seen)

    def _against_disturbed_runs(self, may_be_the_file: bool) -> Iterator[Slowdown]:
        """On a host that is never calm, a large change still stands out from the others."""
        key, history = self._key, _disturbed(self.suspicion.good, self._key)
        before, after = (values_of(each, key, _relative) for each in (history, self.runs))
        cause = blame(self.suspicion.last_good, self.runs[0], key, file_too=may_be_the_file)
        if cause != "unknown" and len(before) >= _RUNS_TO_KNOW_A_HOST and len(after) > 1:
            shift = sudden(before, [min(after)])
            if shift.ratio >= self.rules.least and self._is_sure(shift, "unknown"):
                yield _slowdown(cause, shift, _relative, self.runs[-1].series[key])

    def _against(
        self,
        history: Sequence[Snapshot],
        runs: Sequence[Snapshot],
        read: Read,
        *,
        to_convict: bool = False,
    ) -> Shift | None:
        key = self._key
        if not (runs := [each for each in runs if read(each.series[key])]):
            return None
        history = _telling(history, runs[0], key, read, self.rules)
        if not (before := values_of(history, key, read)):
            return None
        after = values_of(runs, key, read)
        if read is _absolute:  # a slow spell of the host spans them all, so they count as one
            return sudden(before, [min(after)])
        # Loads in a row share the host's mood, so four times as many are worth twice as much.
        usual = median(each.series[key].calm_loads or 1 for each in history)
        worth = [math.sqrt((each.series[key].calm_loads or usual) / usual) for each in runs]
        if to_convict and after[1:]:  # the first was picked for being high
            after[0] = min(after[0], max(after[1:]))
        return sudden(before, after, worth)

    def _is_sure(self, shift: Shift, cause: Cause) -> bool:
        allowed = _FALSE_ALERTS if cause == "unknown" else _FALSE_AFTER_A_CHANGE
        return shift.chance < allowed / len(self.runs[0].series)

    @property
    def _key(self) -> str:
        return self.suspicion.key

    @property
    def _reads(self) -> Sequence[Read]:
        """Those that are worth further runs. A slower host is not."""
        now = self.runs[0]
        is_upgraded = not self.suspicion.last_good.ran_like(now, now.series[self._key].target)
        return (_relative, _absolute) if is_upgraded else (_relative,)

    @property
    def _calm_runs(self) -> Sequence[Snapshot]:
        return _calm(self.runs, self._key)

    @property
    def _is_calm_enough(self) -> bool:
        """Two calm runs, or a confirming one with two calm loads."""
        calm = self._calm_runs
        confirming = [each.series[self._key].calm_loads for each in _calm(self.runs[1:], self._key)]
        return len(calm) > 1 or any(loads != 1 for loads in confirming)

    @property
    def _paired(self) -> Figures | None:
        """The latest timing beside the last good file, and a calm one if there is any."""
        every = (run.series[self._key] for run in reversed(self.runs))
        return max((x for x in every if x.over_earlier), key=lambda x: x.is_calm, default=None)


def _is_worth_repeating(good: Sequence[Snapshot], now: Snapshot, key: str, rules: Rules) -> bool:
    """Of a disturbed timing. If repeats found no calm last time, it takes a change to try again."""
    figures, latest, calm = now.series[key], good[-1], _calm(good, key)
    if figures.file != latest.series[key].file or not latest.ran_like(now, figures.target):
        return True
    # Other work only adds time, so a timing that is no slower for it needs no second look.
    fastest = min(values_of(calm, key, _absolute), default=math.inf)
    return latest.series[key].is_calm and _absolute(figures) >= fastest * rules.half


def _may_hide_a_step(shift: Shift, history: Sequence[Snapshot], rules: Rules) -> bool:
    """Of twice the threshold. Where runs scatter widely, one that looks well proves little."""
    highest = shift.ratio * float(shift.reach**_TO_RULE_OUT)
    return len(history) >= _RUNS_TO_KNOW_A_HOST and highest >= rules.least**2


def _is_odd(shift: Shift, rules: Rules) -> bool:
    return shift.ratio >= rules.least or (
        shift.ratio >= rules.half and shift.chance < WORTH_A_RERUN
    )


def _slowdown(cause: Cause, shift: Shift, read: Read, seen: Figures) -> Slowdown:
    ratio = Interval(
        value=shift.ratio, low=shift.ratio / shift.reach, high=shift.ratio * shift.reach
    )
    return Slowdown(cause, ratio, "reference" if read is _relative else "history", seen)


def _shifts(
    good: Sequence[Snapshot], now: Snapshot, key: str, reads: Sequence[Read], rules: Rules
) -> Iterator[Shift]:
    for read in reads:
        history = values_of(_telling(good, now, key, read, rules), key, read)
        if history and (value := read(now.series[key])):
            yield sudden(history, [value])


def _telling(
    good: Sequence[Snapshot], now: Snapshot, key: str, read: Read, rules: Rules
) -> Sequence[Snapshot]:
    """An upgrade may speed up the reference alone, which would pass for a slower model."""
    if read is not _relative or not good:
        return good
    if alike := [each for each in good if each.ran_like(now, now.series[key].target)]:
        return alike
    shift = sudden(values_of(good, key, _absolute), [_absolute(now.series[key])])
    return good if shift.ratio >= rules.least else []


def _drift(runs: Sequence[Snapshot], key: str, read: Read, rules: Rules) -> Suspicion | None:
    runs = [each for each in runs if read(each.series[key])]
    values = values_of(runs, key, read)
    if not (found := change_point(values)):
        return None
    at, shift = found
    share = 1 / len(runs[-1].series)
    if shift.chance > _FALSE_ALERTS * share or shift.ratio < rules.least:
        return None
    if at < min(RECENT, len(values) // 3):  # a fast spell that is about to pass out of sight
        return None
    # The split of a slope lies partway up, so the last run before it is no good one.
    level = median(values[:at])
    last_good = [run for run, value in zip(runs[:at], values, strict=False) if value <= level][-1]
    return Suspicion(key, "latency", runs[:at], last_good, runs[at].run_id, drifted=read)


def _from_before_it_crept(found: Suspicion, good: Sequence[Snapshot], rules: Rules) -> Suspicion:
    """If the last few files each added a little, the latest would clear the new one."""
    runs = [each for each in good if each.series[found.key].over_reference][-RECENT:]
    values = values_of(runs, found.key, _relative)
    if not values or min(values[-_RUNS_OF_A_CREEP:]) < (level := median(values)) * rules.half:
        return found
    at = max(at for at, value in enumerate(values) if value <= level)
    if runs[at].series[found.key].file == runs[-1].series[found.key].file:
        return found
    return replace(found, last_good=runs[at], since_run_id=runs[at + 1].run_id)


def _since_it_last_improved(good: Sequence[Snapshot], key: str, rules: Rules) -> Sequence[Snapshot]:
    """Or what was won could be lost again unnoticed."""
    # A watched run has no reference, and the two readings do not mix.
    runs = [each for each in good if each.series[key].over_reference]
    values = values_of(runs, key, _relative)
    at = max(change_points(values, rules.least, _FALSE_ALERTS), default=0)
    if not at or sudden(values[:at], [geometric_mean(values[at:])]).chance < 1 - WORTH_A_RERUN:
        return good
    # A gain with no cause is the host's mood, and its end would pass for a slowdown.
    before, *_, after = runs[at - _RUNS_OF_A_CREEP : at + _RUNS_OF_A_CREEP]
    then, now = before.series[key], after.series[key]
    return runs[at:] if then.file != now.file or not before.ran_like(after, now.target) else good


def _calm(runs: Sequence[Snapshot], key: str) -> list[Snapshot]:
    return [each for each in runs if each.series[key].is_calm]


def _disturbed(runs: Sequence[Snapshot], key: str) -> list[Snapshot]:
    return [each for each in runs if not each.series[key].is_calm]


def _relative(figures: Figures) -> float | None:
    return figures.over_reference


def _absolute(figures: Figures) -> float:
    return figures.judged_latency.value


def _reference(figures: Figures) -> float | None:
    return figures.over_reference and _absolute(figures) / figures.over_reference
