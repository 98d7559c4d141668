"""The `auto` step: search calibrators and per-layer precision for the fastest that is accurate."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import onnx_ir as ir

from quantbench.analysis.judgement import Judgement, judge
from quantbench.analysis.profiles import scaled, slower_layers
from quantbench.errors import Unsupported
from quantbench.planning.splits import TO_CONFIRM_SEARCH
from quantbench.schema.options.steps import Auto, Quantize
from quantbench.schema.result import Point, Profile, Quality, SearchTrial, StepReport
from quantbench.text import plural
from quantbench_workers.compress.checks.fidelity import (
    Fidelity,
    as_on_this_processor,
    quality_against,
)
from quantbench_workers.compress.checks.sensitivity import layer_sensitivity
from quantbench_workers.compress.context import Context
from quantbench_workers.compress.draft import Draft, weight_share
from quantbench_workers.compress.steps.blockwise.search import search_bits
from quantbench_workers.compress.steps.quantize.step import quantize, quantized_only
from quantbench_workers.data.samples import Samples
from quantbench_workers.graph.layers import find_layers
from quantbench_workers.process import progress
from quantbench_workers.runtimes.forms import QdqStyle
from quantbench_workers.runtimes.onnxruntime.profile import profile_session
from quantbench_workers.runtimes.onnxruntime.session import Session
from quantbench_workers.runtimes.profiling import by_layer
from quantbench_workers.runtimes.rounds import quick_speedup

_CALLS_FOR_ONE_LAYER = 8
_AS_FAST = 0.97  # among candidates this close to the fastest, the most accurate wins


@dataclass(frozen=True)
class _Candidate:
    description: str
    draft: Draft
    speedup: float
    quality: Quality
    kept: bool


def auto(draft: Draft, config: Auto, context: Context) -> Draft:
    if context.samples.are_text:
        return search_bits(draft, config, context)
    least = 4 if context.samples.source.plan.decoding else 8  # a clip or an image has many answers
    if context.samples.count < least:
        raise Unsupported(
            f"auto needs at least {least} calibration samples.", "Bring a few hundred."
        )
    count = TO_CONFIRM_SEARCH.of(context.samples.count)
    unseen, seen = context.samples.split(count, context.seed)
    search = _Search(draft, config, replace(context, open_samples=lambda: seen))
    search.try_calibrators()
    search.try_layers_in_float()
    notes = []
    if context.style.symmetric:
        notes.append("Candidates were scored for the target, but timed by onnxruntime-cpu.")
    else:
        search.try_without_slow_layers()
    notes += ["The time budget ended the search."] if search.out_of_time else []
    chosen = None
    for candidate in search.ranking():
        verdict = search.verdict(candidate.draft, unseen)
        # So few samples cannot prove that a candidate is good, only that it is bad.
        if verdict.kept or not verdict.certain:
            chosen = candidate
            notes.append(
                f"On {unseen.count} samples that the search never saw, it {verdict.phrase}."
            )
            break
        notes.append(f"'{candidate.description}' {verdict.phrase} on samples that it never saw.")
    if chosen is None:
        notes.append(
            "No candidate kept the accuracy at float32's speed, so the model is unchanged."
        )
    trials = tuple(_trial(each, chosen=each is chosen) for each in search.candidates)
    last = chosen.draft.reports[-1] if chosen else StepReport(step="auto")
    report = last.model_copy(update={"step": "auto", "trials": trials, "notes": tuple(notes)})
    return replace(chosen.draft if chosen else draft, reports=(*draft.reports, report))


def _trial(candidate: _Candidate, *, chosen: bool) -> SearchTrial:
    quality = candidate.quality
    return SearchTrial(
        description=candidate.description,
        speedup=candidate.speedup,
        drop=quality.drop.value if quality.drop else None,
        agreement=quality.agreement,
        sqnr_db=quality.sqnr_db,
        kept=candidate.kept,
        chosen=chosen,
    )


class _Search:
    def __init__(self, draft: Draft, config: Auto, context: Context) -> None:
        self._draft, self._config, self._context = draft, config, context
        self._deadline = time.monotonic() + config.seconds
        self._runner = context.runner()
        self._float = self._runner.load(draft.model)
        self.candidates: list[_Candidate] = []
        self.out_of_time = False

    def try_calibrators(self) -> None:
        for description, recipe in self._recipes():
            if self.candidates and not self._has_time():
                return
            self._try(description, quantize(self._draft, recipe, self._context))

    def try_layers_in_float(self) -> None:
        """Give up the most harmful layers, twice as many each time, until the accuracy is kept."""
        if any(each.kept for each in self.candidates):
            return
        best = max(self.candidates, key=lambda each: each.quality.sqnr_db)
        worst_first, count = self._by_harm(best.draft), 1
        while count < len(worst_first) and self._has_time():
            lighter = _with_in_float(best.draft, worst_first[:count], "it costs accuracy")
            if self._try(f"{best.description}, {count} of the layers in float", lighter).kept:
                return
            count = min(2 * count, max((count + len(worst_first)) // 2, count + 1))

    def try_without_slow_layers(self) -> None:
        """Give up the layers that int8 makes slower. That moves the conversions, so repeat."""
        kept = [each for each in self.candidates if each.kept]
        best, start = max(kept, key=lambda each: each.speedup, default=None), None
        while best and self._has_time():
            start = start or best
            # Only the profiles' shares are trusted; their totals come from the timing.
            before = scaled(self._profile(self._draft.model), best.speedup)
            after = scaled(self._profile(as_on_this_processor(best.draft)), 1)
            changed = best.draft.reports[-1].changed
            slow = [x.after.layer for x in slower_layers(before, after) if x.after.layer in changed]
            if not slow or len(slow) == len(changed):
                return
            lighter = _with_in_float(best.draft, slow, "it is slower in int8")
            count = len(start.draft.reports[-1].changed) - len(lighter.reports[-1].changed)
            tried = self._try(
                f"{start.description}, {plural(count, 'slower layer')} in float", lighter
            )
            best = tried if tried.speedup > best.speedup else None

    def ranking(self) -> Iterator[_Candidate]:
        """Those that kept the accuracy and are no slower than float32, best first."""
        left = [each for each in self.candidates if each.kept and each.speedup >= _AS_FAST]
        while left:
            fastest = max(each.speedup for each in left)
            close = [each for each in left if each.speedup >= _AS_FAST * fastest]
            best = max(close, key=lambda each: each.quality.sqnr_db)
            left = [each for each in left if each is not best]
            yield best

    def verdict(self, draft: Draft, samples: Samples) -> Judgement:
        session = self._runner.load(as_on_this_processor(draft))
        return judge(self._quality(session, samples), self._context.limits)

    def _recipes(self) -> Iterator[tuple[str, Quantize]]:
        common = Quantize(exclude=self._config.exclude, device=self._config.device)
        yield "mse", common
        plan = self.candidates[0].draft.integers
        activations = ""
        if plan and "dynamic" in plan.modes.values():  # which no calibrator would change
            common, activations = common.model_copy(update={"activations": "static"}), ", static"
            yield f"mse{activations}", common
        refined = {
            "rounding": "compensated",
            "bias_correction": True,
            "equalize": True,
            "smooth": True,
        }
        for calibration in ("percentile", "minmax", "entropy"):
            changes = {"calibration": calibration, "self_check": True, **refined}
            yield f"{calibration}{activations}", common.model_copy(update=changes)

    def _by_harm(self, draft: Draft) -> list[str]:
        fidelity = Fidelity(
            draft.model, self._context.samples.at_most(_CALLS_FOR_ONE_LAYER), self._runner
        )
        alone = layer_sensitivity(
            draft.reports[-1].changed,
            lambda name: fidelity.of(quantized_only(draft, draft, [name])),
            self._deadline,
        )
        return list(alone)

    def _try(self, description: str, draft: Draft) -> _Candidate:
        progress.report(f"Trying {description}")
        session = self._runner.load(as_on_this_processor(draft))
        quality = self._quality(session, self._context.samples)
        kept = judge(quality, self._context.limits).kept
        if self._context.style.symmetric:
            session = self._with_integer_kernels(draft)
        self.candidates.append(
            _Candidate(description, draft, self._speedup(session), quality, kept)
        )
        return self.candidates[-1]

    def _with_integer_kernels(self, draft: Draft) -> Session:
        """The same layers in the processor's style, since a GPU's is run in float."""
        plan = draft.integers and draft.integers.model_copy(update={"style": QdqStyle()})
        model = as_on_this_processor(replace(draft, integers=plan))
        return replace(self._runner, literal=False).load(model)

    def _quality(self, session: Session, samples: Samples) -> Quality:
        # Loaded anew, so that it draws the same random numbers as the candidate.
        return quality_against(self._runner.load(self._draft.model), session, samples)

    def _speedup(self, session: Session) -> float:
        batches = [next(self._context.samples.batches()).feeds]
        return quick_speedup(session.stage(batches), self._float.stage(batches), self._context.seed)

    def _profile(self, model: ir.Model) -> Profile:
        batch = next(self._context.samples.batches())
        executed = profile_session(partial(self._runner.load, model), batch.feeds)
        return by_layer(executed, model, Point(batch_size=batch.size, threads=None, concurrency=1))

    def _has_time(self) -> bool:
        self.out_of_time = time.monotonic() > self._deadline
        return not self.out_of_time


def _with_in_float(draft: Draft, names: Sequence[str], why: str) -> Draft:
    *earlier, report = draft.reports
    remaining = tuple(name for name in report.changed if name not in names)
    changes = {
        "changed": remaining,
        "skipped": report.skipped | dict.fromkeys(names, f"the search found that {why}"),
        "partly": {name: why for name, why in report.partly.items() if name in remaining},
        "weight_share": weight_share(find_layers(draft.model), remaining),
    }
    lighter = quantized_only(draft, draft, remaining)
    return replace(lighter, reports=(*earlier, report.model_copy(update=changes)))
