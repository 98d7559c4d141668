"""Accuracy, agreement and SQNR, with intervals."""

import math

from quantbench.schema.evidence import Figure, Score
from quantbench.schema.result import EXACT_DB, Interval, Quality

Z_95 = 1.959964
SHARES = ("agreement", "rare-agreement", "matched-rows")  # of answers that equal fp32's


def quality_of(score: Score, target: str, runtime: str) -> Quality:
    shares = [check for check in score.checks if check.measure in SHARES]
    all_agree = score.agreed == score.answers and all(each.value.value == 100 for each in shares)
    identical = all_agree and not score.noise and not score.broken
    main, figures = next(iter(score.tasks), None), dict(score.figures)
    agreement = next((check.value for check in shares if check.output == main), None)
    if score.answers:
        agreement = share_interval(score.agreed / score.answers, score.samples)
    agreement = score.agreement or agreement
    if agreement and identical:
        agreement = exactly(100)
    if score.labelled and "top1" not in figures:  # as an earlier release recorded it
        drop = paired_drop(score.lost, score.gained, score.labelled)
        figures = {"top1": Figure(value=100 * score.correct / score.labelled, drop=drop), **figures}
    figure = figures.get(score.metric) if score.metric else None
    return Quality(
        target=target,
        runtime=runtime,
        samples=score.samples,
        metric=score.metric if figure else None,
        value=figure.value if figure else None,
        drop=(exactly(0) if identical else figure.drop) if figure else None,
        agreement=agreement.value if agreement else None,
        agreement_interval=agreement,
        sqnr_db=-EXACT_DB if score.broken else sqnr_db(score.signal, score.noise),
        metrics={name: each.value for name, each in (figures | score.divergences).items()},
        intervals={name: x.interval for name, x in figures.items() if x.interval}
        | score.divergences,
        outputs_db=score.outputs_db,
        change_count=None if score.broken else score.change_count,
        changed=score.changed,
        differences=score.differences,
        pictures=score.pictures,
        checks=tuple(
            check.model_copy(update={"value": exactly(check.value.value)}) if identical else check
            for check in score.checks
        ),
    )


def sqnr_db(signal: float, noise: float) -> float:
    """How far the output stands above its error. Each 6 dB halves the error."""
    if not noise:
        return EXACT_DB
    if not signal or not math.isfinite(noise):
        return -EXACT_DB
    return min(max(10 * (math.log10(signal) - math.log10(noise)), -EXACT_DB), EXACT_DB)


def error_percent(decibels: float) -> float:
    """An SQNR in plain terms: the error's root mean square, in percent of the output's."""
    return 0.0 if decibels >= EXACT_DB else float(100 * 10 ** (-decibels / 20))


def error_in_words(decibels: float) -> str:
    percent = error_percent(decibels)
    if percent > 100:
        return "over 100%"
    return "under 0.01%" if 0 < percent < 0.01 else f"{float(f'{percent:.2g}'):g}%"


def paired_drop(lost: int, gained: int, samples: int) -> Interval:
    """Points of accuracy lost, from the samples on which the two models differ.

    This is Bonett and Price's adjusted Wald interval, which holds up when few samples differ.
    """
    p_lost, p_gained = (lost + 1) / (samples + 2), (gained + 1) / (samples + 2)
    centre = p_lost - p_gained
    margin = Z_95 * math.sqrt((p_lost + p_gained - centre**2) / (samples + 2))
    value = 100 * (lost - gained) / samples
    return Interval(
        value=value,
        low=min(max(100 * (centre - margin), -100), value),
        high=max(min(100 * (centre + margin), 100), value),
    )


def share_interval(share: float, samples: int) -> Interval:
    """Wilson's, in percent. It counts samples, since the answers within one are not independent."""
    weight = Z_95**2 / samples
    centre = (share + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    value = round(100 * share, 10)
    return Interval(
        value=value,
        low=min(max(100 * (centre - margin), 0), value),
        high=max(min(100 * (centre + margin), 100), value),
    )


def exactly(value: float) -> Interval:
    return Interval(value=value, low=value, high=value)
