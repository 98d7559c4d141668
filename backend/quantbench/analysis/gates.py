"""Limits that a user's CI holds a run to. What cannot be checked counts as missed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from quantbench.analysis.judgement import deciding_checks, judge, missed_elsewhere
from quantbench.analysis.quality import SHARES
from quantbench.analysis.regressions.series import snapshot_of
from quantbench.schema.options.metrics import title_of
from quantbench.schema.options.steps import BASELINE
from quantbench.schema.options.targets import FOR_GGUF
from quantbench.schema.result import EXACT_DB, Result, Target, VariantResult


class Check(NamedTuple):
    passed: bool
    words: str


@dataclass(frozen=True)
class Gates:
    drop: float | None = None
    speedup: float | None = None
    slowdown_percent: float | None = None
    baseline: Result | None = None

    def check(self, result: Result) -> list[Check]:
        checks, others = [], [each for each in result.variants if each.name != BASELINE]
        if not others and (self.drop, self.speedup) != (None, None):
            checks.append(Check(False, f"There is no variant besides {BASELINE} to check."))
        for variant in others:
            if self.drop is not None:
                checks += _drops(result, variant, self.drop)
            if self.speedup is not None:
                checks += _speedups(result, variant, self.speedup)
        if self.baseline and self.slowdown_percent is not None:
            checks += _slowdowns(result, self.baseline, self.slowdown_percent)
        return checks


def _meant_for(result: Result, variant: VariantResult) -> list[Target]:
    """A GGUF file runs only on llama.cpp, and nothing else does."""
    is_gguf = (variant.file or "").endswith(".gguf")
    return [each for each in result.targets if (each.runtime == FOR_GGUF) == is_gguf]


def _drops(result: Result, variant: VariantResult, most: float) -> Iterator[Check]:
    for target in _meant_for(result, variant):
        quality, name = variant.quality_on(target.id), f"{variant.name} on {target.label}"
        if quality is None or result.data.random:
            yield Check(False, f"{name} was not scored on real samples.")
            continue
        # Without labels, any changed answer may be a lost one.
        limits = result.limits.model_copy(update={"max_drop": most, "min_agreement": 100 - most})
        main = deciding_checks(quality, limits)[0]
        if main.measure in SHARES:
            changed = 100 - main.value.value
            which = "rarer predictions" if main.measure == "rare-agreement" else "predictions"
            words = f"{name} changes {changed:.2f}% of the {which}; the most is {most:g}."
            if main.measure == "agreement" and main.part:
                apart = f"{changed:.2f} percentage points of {main.part} from {BASELINE}"
                words = f"{name} is {apart}; the most is {most:g}."
            yield Check(changed <= most, words)
        elif main.measure == "sqnr":
            yield Check(False, f"{name} has no accuracy to go by: no labels can judge it.")
        else:
            drop = main.value.value
            of = "" if main.measure == quality.metric else f" in {title_of(main.measure)}"
            yield Check(drop <= most, f"{name} has a drop of {drop:.2f}{of}; the most is {most:g}.")
        if quality.sqnr_db == -EXACT_DB:
            yield Check(False, f"{name} {judge(quality, limits).phrase}.")
        elif miss := missed_elsewhere(quality, result.limits):
            yield Check(False, f"{name} {miss.phrase}, which misses {miss.limit}.")


def _speedups(result: Result, variant: VariantResult, least: float) -> Iterator[Check]:
    """At the first point of the sweep that fp32 ran at, as for the recommendation."""
    for target in _meant_for(result, variant):
        # llama.cpp has no fp32 of its own.
        leader = variant if target.runtime == FOR_GGUF else result.variant(BASELINE)
        timed = (x for x in leader.measurements if x.target == target.id and x.speedup)
        first, name = next((x.point for x in timed), None), f"{variant.name} on {target.label}"
        own = (x.speedup for x in variant.measurements if (x.target, x.point) == (target.id, first))
        if speedup := next(own, None):
            words = f"{name} is {speedup.value:.2f}× as fast as {BASELINE}; the least is {least:g}."
            yield Check(speedup.value >= least, words)
        else:
            yield Check(False, f"{name} was not timed.")


def _slowdowns(result: Result, baseline: Result, most: float) -> Iterator[Check]:
    before, after = snapshot_of(baseline).series, snapshot_of(result).series
    if not (shared := [key for key in after if key in before]):
        yield Check(
            False, "The baseline has no timing of the same variant, runtime, device and shape."
        )
    timed = {(x.variant, x.target, x.point.describe_load()) for x in before.values()}
    for variant in result.variants:
        lost = {
            (variant.name, result.target(each.target).label, each.describe_load())
            for each in variant.measurements
            if each.status != "ok"
        }
        if lost & timed or (
            variant.status == "failed" and any(x[0] == variant.name for x in timed)
        ):
            yield Check(
                False, f"{variant.name} was not timed everywhere, as in the baseline it was."
            )
    for key in shared:
        old, new = before[key].latency, after[key].latency
        percent = 100 * (new.value / old.value - 1)
        is_noise = percent > most and new.low <= old.high
        words = (
            f"{after[key].title} takes {percent:+.1f}% against the baseline; the most is {most:g}."
        )
        yield Check(percent <= most or is_noise, words + " That is within the noise." * is_noise)
