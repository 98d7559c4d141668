"""Suspect a regression from one run, and then confirm it and find its cause from a second."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist, geometric_mean, median
from typing import Literal

from quantbench.analysis.regressions.change_points import (
    RECENT,
    change_point,
    change_points,
    sudden,
)
from quantbench.analysis.regressions.series import Figures, Quantity, Snapshot
from quantbench.record import Record
from quantbench.schema.options.metrics import ERRORS, LOWER_IS_BETTER, OF_DECODED_TASKS

Cause = Literal["model", "recipe", "software", "host", "unknown"]

# Throughput is left out: at one concurrency it only mirrors the latency.
JUDGED: tuple[Quantity, ...] = ("latency", "accuracy", "memory", "size")
LOOKBACK = 50
_WORTH_A_RERUN = 0.02  # the chance that noise alone gives it
_FALSE_ALERTS = 0.001  # of one run, shared among its series
_RUNS_TO_KNOW_A_HOST = 8  # a shared one has slow spells, which are no news
_LEAST_MEMORY_BYTES = 16_000_000  # allocators take it in such steps
_FEWEST_SAMPLES_LOST = 4  # fewer could not be significant even if none were gained

_Read = Callable[[Figures], float | None]


class Regression(Record):
    series: str
    variant: str
    title: str
    quantity: Quantity
    cause: Cause
    before: float
    after: float
    good_run_id: int
    since_run_id: int  # the first that shows it, which for a drift is long before the alert
    detail: str | None = None  # where `before` and `after` do not show it

    @property
    def growth(self) -> float:
        """Above 1, whichever way is the worse."""
        return max(self.after, self.before) / max(min(self.after, self.before), 1e-12)


@dataclass(frozen=True)
class Rules:
    threshold_percent: float = 5.0
    max_drop: float = 1.0  # as in a spec

    @property
    def least(self) -> float:
        return 1 + self.threshold_percent / 100


@dataclass(frozen=True)
class Suspicion:
    key: str
    quantity: Quantity
    good: Sequence[Snapshot]  # to judge it against, oldest first
    last_good: Snapshot
    since_run_id: int
    drifted: _Read | None = None  # the reading that has a change point


def comparable(
    history: Sequence[Snapshot], now: Snapshot, key: str, quantity: Quantity
) -> list[Snapshot]:
    """The runs that have that figure too. Scores only compare on the same samples."""
    figures = now.series[key]
    return [
        each
        for each in history
        if key in each.series
        and None not in (figures.value(quantity), each.series[key].value(quantity))
        and (
            quantity != "accuracy"
            or (each.data_id, each.tokens, each.series[key].metric)
            == (now.data_id, now.tokens, figures.metric)
        )
    ][-LOOKBACK:]


def suspect(
    good: Sequence[Snapshot], now: Snapshot, key: str, quantity: Quantity, rules: Rules
) -> Suspicion | None:
    """`good` are the comparable runs that are under no alert."""
    if not good:
        return None
    figures = now.series[key]
    if quantity != "latency":
        best = _best(good, key, quantity)
        found = Suspicion(key, quantity, good, best, now.run_id)
        return found if _is_worse(found, figures, rules) else None
    good = _since_it_last_improved(good, key, rules)
    for read in (_relative, _absolute):
        if drift := _drift([*_telling(good, now, key, read, rules), now], key, read, rules):
            return drift
    shifts = (
        sudden(history, [value])
        for read in (_relative, _absolute)
        if (history := _values(_telling(good, now, key, read, rules), key, read))
        and (value := read(figures))
    )
    # Half the threshold, since one run may understate it. A new file is always worth the look.
    is_odd = any(x.ratio**2 >= rules.least and x.chance < _WORTH_A_RERUN for x in shifts)
    if is_odd or figures.file != good[-1].series[key].file:
        return Suspicion(key, quantity, good, good[-1], now.run_id)
    return None


def confirm(
    suspicion: Suspicion, now: Snapshot, again: Snapshot, rules: Rules
) -> Regression | None:
    """`again` is the confirming run, and must have the series."""
    key, quantity, last_good = suspicion.key, suspicion.quantity, suspicion.last_good
    figures, before = again.series[key], last_good.series[key].value(quantity) or 0
    if quantity == "latency":
        if not (found := next(_slowdowns(suspicion, now, again, rules), None)):
            return None
        cause, ratio = found
        after = figures.latency.value
        before = after / ratio  # as it would be on the machine as it is now
    elif _is_worse(suspicion, figures, rules):
        cause, after = _blame(last_good, again, key, file_too=True), figures.value(quantity) or 0
    else:
        return None
    return Regression(
        series=key,
        variant=figures.variant,
        title=figures.title,
        quantity=quantity,
        cause=cause,
        before=before,
        after=after,
        good_run_id=last_good.run_id,
        since_run_id=suspicion.since_run_id,
        detail=_unseen_loss(suspicion, figures, rules),
    )


def seems_well(
    good: Sequence[Snapshot], now: Snapshot, regression: Regression, rules: Rules
) -> bool:
    """Whether a series under an alert is back where it was."""
    key, quantity = regression.series, regression.quantity
    if quantity != "latency" or not good:
        return bool(good) and suspect(good, now, key, quantity, rules) is None
    ratios = [
        sudden(history, [value]).ratio
        for read in (_relative, _absolute)
        if (history := _values(_telling(good, now, key, read, rules), key, read))
        and (value := read(now.series[key]))
    ]
    that_count = {"host": ratios[-1:], "software": ratios}.get(regression.cause, ratios[:1])
    return max(that_count) ** 2 < rules.least


def _slowdowns(
    suspicion: Suspicion, now: Snapshot, again: Snapshot, rules: Rules
) -> Iterator[tuple[Cause, float]]:
    """The surest evidence first."""
    key, last_good, share = suspicion.key, suspicion.last_good, 1 / len(now.series)
    both = now.series[key], again.series[key]
    may_be_the_file = last_good.series[key].file != both[0].file
    if paired := both[1].over_earlier:
        widening = NormalDist().inv_cdf(0.025 * share) / NormalDist().inv_cdf(0.025)
        error = math.log(paired.value / paired.low) * widening
        # Where noise widens that interval, it will do that the reference tells the same, twice.
        history = _values(_telling(suspicion.good, now, key, _relative, rules), key, _relative)
        lesser = min(each.over_reference or 0 for each in both)
        is_backed = bool(history and lesser) and sudden(history, [lesser]).ratio >= rules.least
        if paired.value >= rules.least and (math.log(paired.value) > error or is_backed):
            yield _blame(last_good, now, key, file_too=True), paired.value
        may_be_the_file = paired.low > 1
    for read in (_relative, _absolute):
        history = _values(_telling(suspicion.good, now, key, read, rules), key, read)
        if not history or len(new := list(filter(None, map(read, both)))) < len(both):
            continue
        # A slow spell of the host spans both runs, so for the latency itself they count as one.
        shift = sudden(history, new if read is _relative else [min(new)])
        in_both = sudden(history, [min(new)]).ratio ** 2 >= rules.least
        is_sure = shift.chance < _FALSE_ALERTS * share or read is suspicion.drifted
        if is_sure and in_both and shift.ratio >= rules.least:
            before, after = (_values(x, key, _reference) for x in (suspicion.good, [now, again]))
            is_all = (
                read is _absolute
                and bool(before and after)
                and sudden(before, after).ratio ** 2 > shift.ratio
            )
            cause = _blame(last_good, now, key, file_too=may_be_the_file and not is_all)
            # Where there is a reference, only the time over that can convict the model.
            if read is _relative or not (before and after) or cause == "software":
                yield cause, shift.ratio
            elif (
                is_all
                and len(history) >= _RUNS_TO_KNOW_A_HOST
                and min(new) > sorted(history)[-2] * rules.least
            ):
                yield "host", shift.ratio


def _telling(
    good: Sequence[Snapshot], now: Snapshot, key: str, read: _Read, rules: Rules
) -> Sequence[Snapshot]:
    """An upgrade may speed up the reference alone, which would pass for a slower model."""
    if read is not _relative:
        return good
    if alike := [each for each in good if each.ran_like(now, now.series[key].target)]:
        return alike
    is_slower = (
        sudden(_values(good, key, _absolute), [_absolute(now.series[key])]).ratio >= rules.least
    )
    return good if is_slower else []


def _drift(runs: Sequence[Snapshot], key: str, read: _Read, rules: Rules) -> Suspicion | None:
    runs = [each for each in runs if read(each.series[key])]
    values = _values(runs, key, read)
    if not (found := change_point(values)):
        return None
    at, shift = found
    share = 1 / len(runs[-1].series)
    if shift.chance > _FALSE_ALERTS * share or shift.ratio < rules.least:
        return None
    # The split of a slope lies partway up, so the last run before it is no good one.
    level = median(values[:at])
    last_good = [run for run, value in zip(runs[:at], values, strict=False) if value <= level][-1]
    return Suspicion(key, "latency", runs[:at], last_good, runs[at].run_id, drifted=read)


def _since_it_last_improved(good: Sequence[Snapshot], key: str, rules: Rules) -> Sequence[Snapshot]:
    """Or what was won could be lost again unnoticed."""
    values = [x.series[key].over_reference or x.series[key].latency.value for x in good]
    at = max(change_points(values, rules.least), default=0)
    return good[at:] if at and geometric_mean(values[at:]) < geometric_mean(values[:at]) else good


def _best(good: Sequence[Snapshot], key: str, quantity: Quantity) -> Snapshot:
    """Against the best, small losses add up. Memory is noisy, so there it is the middle one."""
    figures = good[-1].series[key]
    sign = -1 if quantity == "accuracy" and figures.metric not in LOWER_IS_BETTER else 1
    recent = good[-RECENT:] if quantity == "memory" else good
    ranked = sorted(recent, key=lambda x: (sign * (x.series[key].value(quantity) or 0), -x.run_id))
    return ranked[len(ranked) // 2 if quantity == "memory" else 0]


def _is_worse(suspicion: Suspicion, figures: Figures, rules: Rules) -> bool:
    key, quantity = suspicion.key, suspicion.quantity
    before, after = suspicion.last_good.series[key].value(quantity), figures.value(quantity)
    if before is None or after is None:
        return False
    if quantity == "accuracy":
        if _unseen_loss(suspicion, figures, rules):
            return True
        if figures.metric == "sqnr":  # it has a limit, but no drop
            return False
        if figures.metric in ERRORS:
            return after > before * (1 + rules.max_drop / 100)
        drop = after - before if figures.metric in LOWER_IS_BETTER else before - after
        # A clip or a picture holds many answers, so there the samples bound no loss.
        lost = figures.metric in OF_DECODED_TASKS or (
            round(drop / 100 * figures.scored) >= _FEWEST_SAMPLES_LOST
        )
        return drop > rules.max_drop and lost
    if quantity == "memory":
        history = _values(suspicion.good, key, lambda each: each.memory)
        is_noise = bool(history and after) and sudden(history, [after]).chance > _WORTH_A_RERUN
        if is_noise or after - before < _LEAST_MEMORY_BYTES:
            return False
    return after > before and after >= before * rules.least


def _unseen_loss(suspicion: Suspicion, figures: Figures, rules: Rules) -> str | None:
    """In words, a loss of accuracy that the series' own figure does not show."""
    if suspicion.quantity != "accuracy":
        return None
    latest = suspicion.good[-1].series[suspicion.key]
    if figures.missed and not latest.missed:
        return figures.missed
    for name, after in figures.instead.items():
        before = max(each.series[suspicion.key].instead.get(name, after) for each in suspicion.good)
        if before - after > max(
            rules.max_drop, 100 * _FEWEST_SAMPLES_LOST / max(figures.scored, 1)
        ):
            return f"its {name} went from {before:.1f} to {after:.1f}."
    return None


def _blame(good: Snapshot, now: Snapshot, key: str, *, file_too: bool) -> Cause:
    figures = now.series[key]
    if file_too and good.model_version != now.model_version:
        return "model"
    if file_too and good.recipes.get(figures.variant) != now.recipes.get(figures.variant):
        return "recipe"
    return "unknown" if good.ran_like(now, figures.target) else "software"


def _values(runs: Sequence[Snapshot], key: str, read: _Read) -> list[float]:
    return [value for run in runs if (value := read(run.series[key]))]


def _relative(figures: Figures) -> float | None:
    return figures.over_reference


def _absolute(figures: Figures) -> float:
    return figures.latency.value


def _reference(figures: Figures) -> float | None:
    return figures.over_reference and figures.latency.value / figures.over_reference
