"""Accuracy, agreement and SQNR, with intervals, and whether they are within the user's limits."""

import math
from dataclasses import dataclass

from quantbench.schema.evidence import Figure, Score
from quantbench.schema.result import ERRORS, EXACT_DB, METRIC_NAMES, Interval, Limits, Quality

Z_95 = 1.959964
_MOST_SAMPLES_ASKED = 100_000


def quality_of(score: Score, target: str, runtime: str) -> Quality:
    identical = not score.noise and not score.broken and score.agreed == score.answers
    agreement, figures = None, dict(score.figures)
    if score.answers:
        agreement = _exactly(100) if identical else _agreement(score)
    if score.labelled:
        drop = paired_drop(score.lost, score.gained, score.labelled)
        figures = {"top1": Figure(value=100 * score.correct / score.labelled, drop=drop), **figures}
    figure = figures.get(score.metric) if score.metric else None
    return Quality(
        target=target,
        runtime=runtime,
        samples=score.samples,
        metric=score.metric if figure else None,
        value=figure.value if figure else None,
        drop=(_exactly(0) if identical else figure.drop) if figure else None,
        agreement=agreement.value if agreement else None,
        agreement_interval=agreement,
        sqnr_db=-EXACT_DB if score.broken else sqnr_db(score.signal, score.noise),
        metrics={name: each.value for name, each in figures.items()},
        outputs_db=score.outputs_db,
        changed=score.changed,
        pictures=score.pictures,
    )


def sqnr_db(signal: float, noise: float) -> float:
    """How far the output stands above its error. Each 6 dB halves the error."""
    if not noise:
        return EXACT_DB
    if not signal or not math.isfinite(noise):
        return -EXACT_DB
    return min(max(10 * (math.log10(signal) - math.log10(noise)), -EXACT_DB), EXACT_DB)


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


def _agreement(score: Score) -> Interval:
    """Wilson's interval. It counts samples, since the answers within one are not independent."""
    share, weight = score.agreed / score.answers, Z_95**2 / score.samples
    centre = (share + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    value = 100 * score.agreed / score.answers
    return Interval(
        value=value,
        low=min(max(100 * (centre - margin), 0), value),
        high=max(min(100 * (centre + margin), 100), value),
    )


def _exactly(value: float) -> Interval:
    return Interval(value=value, low=value, high=value)


@dataclass(frozen=True)
class Judgement:
    kept: bool  # by the estimate
    certain: bool  # the whole interval lies on that side of the limit
    phrase: str  # continues a sentence whose subject is the variant
    limit: str
    more_samples: int | None = None  # that would make it certain; None if that is out of reach


def judge(quality: Quality, limits: Limits) -> Judgement:
    """Hold a variant to the first limit that can be measured: drop, agreement, then SQNR."""
    if quality.sqnr_db == -EXACT_DB:
        return Judgement(
            False, True, "gives outputs that are not finite, or unlike fp32's", "a usable output"
        )
    if drop := quality.drop:
        kept = drop.value <= limits.max_drop
        certain = drop.high <= limits.max_drop if kept else drop.low > limits.max_drop
        name = METRIC_NAMES.get(metric := quality.metric or "top1", metric)
        phrase = (
            f"loses {drop.value:.1f} points of {name}" if drop.value > 0 else f"loses no {name}"
        )
        limit = f"your limit of {limits.max_drop:g} point{'' if limits.max_drop == 1 else 's'}"
        if quality.metric in ERRORS:
            phrase = f"has {drop.value:.1f}% more {name}" if drop.value > 0 else f"adds no {name}"
            limit = f"your limit of {limits.max_drop:g}%"
        more = None if certain else _more_samples(drop, limits.max_drop, quality.samples)
        return Judgement(kept, certain, phrase, limit, more)
    if share := quality.agreement_interval:
        least = limits.min_agreement
        kept = share.value >= least
        certain = share.low >= least if kept else share.high < least
        phrase = f"gives fp32's answer {share.value:.1f}% of the time"
        more = None if certain else _more_samples(share, least, quality.samples)
        return Judgement(kept, certain, phrase, f"your minimum of {least:g}%", more)
    return Judgement(
        kept=quality.sqnr_db >= limits.min_sqnr_db,
        certain=True,
        phrase=f"matches fp32's outputs to {quality.sqnr_db:.0f} dB",
        limit=f"your minimum of {limits.min_sqnr_db:g} dB",
    )


def _more_samples(interval: Interval, limit: float, samples: int) -> int | None:
    """An interval narrows with the root of the samples. This assumes that the estimate stays."""
    gap = abs(limit - interval.value)
    reach = (
        interval.high - interval.value if limit > interval.value else interval.value - interval.low
    )
    if not gap or (more := samples * ((reach / gap) ** 2 - 1)) > _MOST_SAMPLES_ASKED:
        return None
    unit = 10 ** max(len(str(int(more))) - 2, 1)  # two digits are all that it is good for
    return int(max(math.ceil(more / unit), 1) * unit)
