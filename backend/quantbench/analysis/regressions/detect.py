"""Suspect a regression from one run, and then confirm it and find its cause from further ones."""

from collections.abc import Sequence

from quantbench.analysis.regressions.change_points import sudden
from quantbench.analysis.regressions.latency import Evidence, suspect_slowdown
from quantbench.analysis.regressions.series import Figures, Quantity, Snapshot
from quantbench.analysis.regressions.terms import (
    LOOKBACK,
    RECENT,
    WORTH_A_RERUN,
    Regression,
    Rules,
    Suspicion,
    blame,
    values_of,
)
from quantbench.schema.options.metrics import ERRORS, LOWER_IS_BETTER, OF_DECODED_TASKS

# Throughput is left out: at one concurrency it only mirrors the latency.
JUDGED: tuple[Quantity, ...] = ("latency", "accuracy", "memory", "size")
_LEAST_MEMORY_BYTES = 16_000_000  # allocators take it in such steps
_FEWEST_SAMPLES_LOST = 4  # fewer could not be significant even if none were gained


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
    good: Sequence[Snapshot],
    now: Snapshot,
    key: str,
    quantity: Quantity,
    rules: Rules,
    *,
    host_too: bool = True,
) -> Suspicion | None:
    """`good` are the comparable runs that are under no alert."""
    if not good:
        return None
    if quantity == "latency":
        return suspect_slowdown(good, now, key, rules, host_too=host_too)
    found = Suspicion(key, quantity, good, _best(good, key, quantity), now.run_id)
    return found if _is_worse(found, now.series[key], rules) else None


def confirm(suspicion: Suspicion, runs: Sequence[Snapshot], rules: Rules) -> Regression | None:
    """`runs` are the one that raised it and then the confirming ones, which all have the series."""
    key, quantity, last_good = suspicion.key, suspicion.quantity, suspicion.last_good
    then, figures = last_good.series[key], runs[-1].series[key]
    found: dict[str, object]
    if quantity == "latency" and (slowdown := Evidence(suspicion, runs, rules).slowdown):
        beside = slowdown.seen.earlier_latency if slowdown.basis == "earlier-file" else None
        before, after = beside or then.judged_latency, slowdown.seen.judged_latency
        found = {
            "cause": slowdown.cause,
            "before": before.value,
            "after": after.value,
            "before_interval": before,
            "after_interval": after,
            "ratio": slowdown.ratio,
            "basis": slowdown.basis,
        }
    elif quantity != "latency" and _is_worse(suspicion, figures, rules):
        found = {
            "cause": blame(last_good, runs[-1], key, file_too=True),
            "before": then.value(quantity),
            "after": figures.value(quantity),
            "detail": _unseen_loss(suspicion, figures, rules),
        }
    else:
        return None
    return Regression(
        series=key,
        variant=figures.variant,
        title=figures.title,
        quantity=quantity,
        good_run_id=last_good.run_id,
        since_run_id=suspicion.since_run_id,
        **found,
    )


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
        # A clip or an image holds many answers, so there the samples bound no loss.
        lost = figures.metric in OF_DECODED_TASKS or (
            round(drop / 100 * figures.scored) >= _FEWEST_SAMPLES_LOST
        )
        return drop > rules.max_drop and lost
    if quantity == "memory":
        history = values_of(suspicion.good, key, lambda each: each.memory)
        is_noise = bool(history and after) and sudden(history, [after]).chance > WORTH_A_RERUN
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
