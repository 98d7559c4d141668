"""Hold every output to a limit, by a measure that can see damage. The worst decides."""

import math
from dataclasses import dataclass, replace

from quantbench.analysis.quality import SHARES, error_in_words, exactly
from quantbench.schema.options.metrics import ERRORS, LOWER_IS_BETTER, title_of
from quantbench.schema.result import EXACT_DB, Check, Interval, Limits, Quality

_MOST_SAMPLES_ASKED = 100_000


@dataclass(frozen=True)
class Judgement:
    kept: bool  # by the estimate
    certain: bool  # the whole interval lies on that side of the limit
    phrase: str  # continues a sentence whose subject is the variant
    limit: str
    more_samples: int | None = None  # that would make it certain; None if that is out of reach
    is_measured: bool = True
    windows: int | None = None  # of a language model, those that were scored

    @property
    def how_to_settle(self) -> str | None:
        if self.more_samples is None:
            return None
        if self.windows:  # more text alone would change nothing
            return f"set text.windows to {self.windows + self.more_samples:,}, with enough text,"
        return f"bring about {self.more_samples:,} more samples"

    @property
    def is_close(self) -> bool:
        return self.is_measured and not self.certain


def judge(quality: Quality, limits: Limits) -> Judgement:
    if quality.sqnr_db == -EXACT_DB:
        return Judgement(
            False, True, "gives outputs that are not finite, or unlike fp32's", "a usable output"
        )
    checks = deciding_checks(quality, limits)
    if all(_is_blind(check, limits) for check in checks if not check.is_guard):
        phrase = "cannot be judged, since fp32 gives the same prediction for every sample"
        return Judgement(
            False, False, phrase, "any limit: bring samples that differ", is_measured=False
        )
    if all(check.measure == "sqnr" for check in checks if not check.is_guard):
        checks.sort(key=lambda check: (check.is_guard, check.value.value))  # as the table shows it
    verdict = _worst([_held_to_its_limit(check, quality, limits) for check in checks])
    return replace(verdict, windows=quality.samples) if quality.metric == "perplexity" else verdict


def missed_elsewhere(quality: Quality, limits: Limits) -> Judgement | None:
    """A miss that the main output's own figure does not show."""
    others = deciding_checks(quality, limits)[1:]
    verdicts = [_held_to_its_limit(check, quality, limits) for check in others]
    return _worst(verdicts) if not all(each.kept for each in verdicts) else None


def deciding_checks(quality: Quality, limits: Limits) -> list[Check]:
    """For each output, the first that a file ignoring its input would fail; then the guards."""
    by_output: dict[str, Check] = {}
    for check in quality.checks:
        known = by_output.get(check.output)
        if not check.is_guard and (known is None or _is_blind(known, limits)):
            by_output[check.output] = check
    guards = [check for check in quality.checks if check.is_guard]
    for guard in guards:  # where no answer can see damage, the values decide
        known = by_output.get(guard.output)
        if guard.measure == "sqnr" and (known is None or _is_blind(known, limits)):
            by_output[guard.output] = guard.model_copy(update={"is_guard": False})
    # Where one class is nearly all, a loss within the limit can still be much of the others.
    skewed = {x.output for x in quality.checks if x.measure == "agreement" and _is_blind(x, limits)}
    guards += [
        check.model_copy(update={"is_guard": True})
        for check in quality.checks
        if check.measure == "f1"
        and check.output in skewed
        and by_output[check.output].measure in ("top1", "top5")
    ]
    return [*(by_output.values() or [_sole_check(quality)]), *guards]


def _sole_check(quality: Quality) -> Check:
    """Of a result from an earlier release."""
    if quality.drop:
        return Check(output="", measure=quality.metric or "top1", value=quality.drop)
    if quality.agreement_interval:
        return Check(output="", measure="agreement", value=quality.agreement_interval)
    return Check(output="", measure="sqnr", value=exactly(quality.sqnr_db))


def _is_blind(check: Check, limits: Limits) -> bool:
    if check.constant is None:
        return False
    if check.measure in SHARES:
        return check.constant >= limits.min_agreement
    return check.constant <= limits.max_drop


def _worst(verdicts: list[Judgement]) -> Judgement:
    """A certain miss, a likely one, a doubtful pass, or else the main output's pass."""
    return min(verdicts, key=lambda each: (each.kept, each.certain == each.kept))


def _held_to_its_limit(check: Check, quality: Quality, limits: Limits) -> Judgement:
    value, several = check.value, len({each.output for each in quality.checks}) > 1
    where = f" in '{check.output}'" if several else ""
    match check.measure:
        case "agreement" | "rare-agreement" | "matched-rows":
            least = limits.min_agreement
            kept = value.value >= least
            certain = value.low >= least if kept else value.high < least
            phrase = {
                "agreement": f"gives fp32's prediction{where} {value.value:.1f}% of the time",
                "matched-rows": f"matches {value.value:.1f}% of fp32's rows",
                "rare-agreement": f"agrees with fp32 on {value.value:.1f}% of the "
                f"predictions{where} other than {check.part or 'the usual'}",
            }[check.measure]
            if check.measure == "agreement" and check.part:
                phrase = f"agrees with fp32 to {value.value:.1f}% by {check.part}"
            more = None if certain else _more_samples(value, least, quality.samples)
            return Judgement(kept, certain, phrase, f"your minimum of {least:g}%", more)
        case "part-agreement":
            least = min(limits.min_agreement, 100 - limits.max_drop) / 2
            phrase = f"keeps only {value.value:.0f}% of fp32's predictions for {check.part}{where}"
            return Judgement(
                value.value >= least, True, phrase, f"the {least:g}% that each must keep"
            )
        case "kl":
            most = limits.most_kl
            kept = value.value <= most
            certain = value.high <= most if kept else value.low > most
            more = None if certain else _more_samples(value, most, quality.samples)
            phrase = f"has a KL of {value.value:.3g} from fp32"
            return Judgement(kept, certain, phrase, f"your limit of {most:g}", more)
        case "constant":
            return Judgement(
                False, True, f"gives one prediction{where} whatever its input", "any limit"
            )
        case "sqnr":
            least = limits.min_sqnr_db
            phrase = f"differs from fp32's outputs{where} by {_error(value.value, least)}"
            limit = f"your limit of {error_in_words(least)} ({least:g} dB)"
            return Judgement(value.value >= least, True, phrase, limit)
        case "variation" | "part-sqnr":
            what = check.part or "the differences between samples"
            least = limits.min_sqnr_db * (0.5 if check.measure == "variation" else 0.3)
            phrase = f"distorts {what}{where} by {_error(value.value, least)}"
            limit = f"the limit there of {error_in_words(least)} ({least:g} dB)"
            return Judgement(value.value >= least, True, phrase, limit)
    return _within_the_drop(check.measure, value, limits.max_drop, quality.samples)


def _error(decibels: float, least: float) -> str:
    """A miss is never rounded up to its limit."""
    is_near_miss = decibels < least <= round(decibels)
    figure = f"{math.floor(decibels * 10) / 10:.1f}" if is_near_miss else f"{decibels:z.0f}"
    return error_in_words(decibels) + (f" (SQNR {figure} dB)" if decibels < EXACT_DB else "")


def _within_the_drop(metric: str, drop: Interval, most: float, samples: int) -> Judgement:
    kept, name = drop.value <= most, title_of(metric)
    lost = f"{drop.value:.1f}" if drop.value >= 0.05 else "under 0.1"
    if round(drop.value, 1) <= most < drop.value:  # a miss is never rounded down to its limit
        lost = f"{math.ceil(drop.value * 100) / 100:.2f}"
    certain = drop.high <= most if kept else drop.low > most
    loses = "adds" if metric in LOWER_IS_BETTER else "loses"
    amount = f"{lost} percentage points of" if drop.value > 0 else "no"
    phrase = f"{loses} {amount} {name}"
    limit = f"your limit of {most:g} point{'' if most == 1 else 's'}"
    if metric in ERRORS:
        phrase = f"has {drop.value:.1f}% more {name}" if drop.value > 0 else phrase
        limit = f"your limit of {most:g}%"
    return Judgement(
        kept, certain, phrase, limit, None if certain else _more_samples(drop, most, samples)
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
