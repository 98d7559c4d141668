"""Name the fastest variant that keeps the user's accuracy."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from quantbench.analysis.judgement import Judgement, judge
from quantbench.analysis.speed import WORTHWHILE_SPEEDUP, is_too_wide, is_unsettled, verdict_of
from quantbench.schema.options.steps import BASELINE, HALF
from quantbench.schema.options.targets import FOR_GGUF
from quantbench.schema.result import (
    EXACT_DB,
    Interval,
    Limits,
    Measurement,
    Recommendation,
    Target,
    VariantResult,
)
from quantbench.schema.samples import ChangeCount
from quantbench.text import plural

_FLATTERING = 2.0
_TO_SETTLE = "time it again on a quiet machine, or with more timing.loads and timing.seconds"
_UNKNOWN = Judgement(False, False, "has an unknown accuracy", "your limit")


@dataclass(frozen=True)
class _Option:
    name: str
    measurement: Measurement
    speedup: Interval
    # fp32's median over the speed-up, which is steadier than the variant's own median.
    milliseconds: float
    accuracy: Judgement
    where: str
    sqnr_db: float
    changes: ChangeCount | None

    @property
    def least_milliseconds(self) -> float:
        return self.milliseconds * self.speedup.value / self.speedup.high

    @property
    def is_unsettled(self) -> bool:
        ratios = self.speedup, self.measurement.speedup_over_fp16
        return any(map(is_unsettled, filter(None, ratios)))

    @property
    def is_faster(self) -> bool:
        return self.measurement.verdict == "faster"

    @property
    def beats_fp16(self) -> bool:
        """Or has not been compared with it, as fp32 and fp16 itself have not."""
        over_fp16 = self.measurement.speedup_over_fp16
        return over_fp16 is None or verdict_of(over_fp16) == "faster"

    @property
    def loss(self) -> str:
        """In the task's own terms, and then by the measure that its limit is set in."""
        if not (self.changes and self.accuracy.is_measured):
            return self.accuracy.phrase
        total = plural(self.changes.total, self.changes.noun)
        count = self.changes.in_words if self.changes.changed else f"none of {total}"
        return f"changes {count} and {self.accuracy.phrase}"

    @property
    def how_fast(self) -> str:
        if is_too_wide(self.speedup):
            return f"at least {self.speedup.low:.1f}× as fast"
        return f"{self.speedup.value:.1f}× as fast"


def recommend(
    variants: Sequence[VariantResult],
    targets: Sequence[Target],
    limits: Limits,
    *,
    random_inputs: bool,
) -> Recommendation | None:
    labels = {target.id: target.label for target in targets}
    options = sorted(_options(variants, labels, limits), key=lambda option: option.milliseconds)
    contenders = [option for option in options if option.name == BASELINE or option.is_faster]
    if not contenders:
        return None
    accurate = [option for option in contenders if option.accuracy.kept or random_inputs]
    # What is not clearly faster than an accurate fp16 gives up accuracy for nothing.
    with_fp16 = {option.measurement.target for option in accurate if option.name == HALF}
    contenders = [x for x in contenders if x.beats_fp16 or x.measurement.target not in with_fp16]
    best = next(option for option in contenders if option in accurate)
    # Of those that are faster but miss the limit, one that might yet pass matters most. Then
    # comes the one that is nearest to fp32.
    rival = min(
        contenders[: contenders.index(best)],
        key=lambda x: (x.accuracy.certain, -x.sqnr_db),
        default=None,
    )
    if best.name == BASELINE:
        why, confirmed = _for_the_baseline(best, rival, options)
    else:
        why, confirmed = _for_a_variant(best, random_inputs)
        if confirmed and rival and rival.accuracy.is_close:
            advice = _to_be_sure(rival.accuracy)
            why += f" {rival.name} is faster still, and may yet meet it; {advice}."
    hopefuls = (
        option
        for option in options[: options.index(best)]
        if option.is_unsettled and (option.accuracy.kept or random_inputs)
    )
    if hopeful := next(hopefuls, None):
        why += f" The speed of {hopeful.name} is unsettled: {_TO_SETTLE}."
        confirmed = confirmed and best.name != BASELINE
    why += _on_a_slow_baseline(best, options)
    in_doubt = rival if rival and best.accuracy.certain else best
    return Recommendation(
        variant=best.name,
        target=best.measurement.target,
        confirmed=confirmed,
        why=why,
        more_samples=None if random_inputs else in_doubt.accuracy.more_samples,
        **dict(best.measurement.point),
    )


def _options(
    variants: Sequence[VariantResult], labels: Mapping[str, str], limits: Limits
) -> Iterator[_Option]:
    """Yield every variant on every target, at the first point of the sweep that fp32 ran at."""
    baseline = next(variant for variant in variants if variant.name == BASELINE)
    timed = [each for each in baseline.measurements if each.latency_ms]
    references: dict[str, Measurement] = {}
    for each in timed:
        # Not by the threads, since "all usable cores" is another number on each machine.
        if (each.describe_size(), each.concurrency) == (
            timed[0].describe_size(),
            timed[0].concurrency,
        ):
            references.setdefault(each.target, each)
    for variant in variants:
        for each in variant.measurements:
            reference, quality = references.get(each.target), variant.quality_on(each.target)
            if each.runtime == FOR_GGUF:  # which is timed beside onnxruntime's fp32
                reference = next(
                    (x for x in references.values() if x.runtime == "onnxruntime-cpu"), None
                )
            if not (reference and reference.latency_ms and each.speedup):
                continue
            if each.point == reference.point:
                milliseconds = reference.latency_ms.p50 / each.speedup.value
                accuracy = judge(quality, limits) if quality else _UNKNOWN
                if variant.name == BASELINE:
                    accuracy = Judgement(True, True, accuracy.phrase, accuracy.limit)
                is_named = len(references) > 1 or each.runtime == FOR_GGUF
                runtime = f"on {labels[each.target]} " if is_named else ""
                where = f"{runtime}at {each.describe_size()}"
                db = quality.sqnr_db if quality else -EXACT_DB
                changes = quality.change_count if quality else None
                yield _Option(
                    variant.name, each, each.speedup, milliseconds, accuracy, where, db, changes
                )


def _on_a_slow_baseline(best: _Option, options: Sequence[_Option]) -> str:
    """A speed-up over an fp32 that nobody would deploy, such as an untuned one, flatters."""
    fastest = next((option for option in options if option.name == BASELINE), best)
    gain = fastest.milliseconds / best.milliseconds
    if best.speedup.value < _FLATTERING * gain:
        return ""
    return f" Against {BASELINE} {fastest.where}, which is the fastest, it is {gain:.1f}× as fast."


def _to_be_sure(accuracy: Judgement) -> str:
    if accuracy.more_samples is None:
        return "that is too near the limit for any likely number of samples to settle"
    return f"{accuracy.how_to_settle} to be sure"


def _for_a_variant(best: _Option, random_inputs: bool) -> tuple[str, bool]:
    speed = f"Use {best.name}: it is {best.how_fast} as {BASELINE} {best.where}"
    if (gain := best.measurement.speedup_over_fp16) and best.beats_fp16:
        figure = f"at least {gain.low:.2f}" if is_too_wide(gain) else f"{gain.value:.2f}"
        speed += f" ({figure}× as fast as {HALF})"
    if best.measurement.runtime == FOR_GGUF:
        speed = f"Use {best.name}: {best.where}, it is {best.how_fast} as onnxruntime's {BASELINE}"
    if random_inputs:
        return f"{speed}, but without real samples its accuracy is unknown.", False
    why = f"{speed}. It {best.loss}"
    if not best.accuracy.certain:
        return f"{why}, within {best.accuracy.limit}; {_to_be_sure(best.accuracy)}.", False
    return f"{why}, which meets {best.accuracy.limit}.", True


def _for_the_baseline(
    best: _Option, rival: _Option | None, options: Sequence[_Option]
) -> tuple[str, bool]:
    others = [option for option in options if option.name != BASELINE]
    might_be_faster = any(
        option.accuracy.kept and option.least_milliseconds * WORTHWHILE_SPEEDUP <= best.milliseconds
        for option in others
    )
    if rival:
        doubt = f"; {_to_be_sure(rival.accuracy)}" if rival.accuracy.is_close else ""
        return (
            f"Stay with {BASELINE}: {rival.name} is {rival.how_fast} "
            f"{rival.where}, but {rival.loss}, "
            f"which misses {rival.accuracy.limit}{doubt}."
        ), rival.accuracy.certain and not might_be_faster
    if not others:
        return f"Stay with {BASELINE}: no other variant was timed {best.where}.", True
    if might_be_faster:
        return f"Stay with {BASELINE} {best.where}: no variant is clearly faster.", False
    return f"Stay with {BASELINE} {best.where}: no variant is faster.", True
