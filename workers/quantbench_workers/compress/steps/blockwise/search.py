"""The `auto` step for a language model: the fewest layers in 8 bits that keep the accuracy."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from quantbench.analysis.judgement import judge
from quantbench.errors import Unsupported
from quantbench.planning.splits import TO_CONFIRM_SEARCH
from quantbench.schema.options.schemes import Scheme
from quantbench.schema.options.steps import Auto, Quantize
from quantbench.schema.result import CONTEXT, SearchTrial, StepReport
from quantbench.schema.workloads import TextGeneration
from quantbench_workers.compress.checks.fidelity import as_on_this_processor, quality_against
from quantbench_workers.compress.context import Context
from quantbench_workers.compress.draft import Draft
from quantbench_workers.compress.plans import BlockWeight
from quantbench_workers.compress.steps.blockwise.harm import most_harmful
from quantbench_workers.compress.steps.blockwise.step import BlockJob
from quantbench_workers.data.samples import Samples
from quantbench_workers.process import progress
from quantbench_workers.runtimes.base import Setup, Staged
from quantbench_workers.runtimes.onnxruntime.decoder import BoundDecoder
from quantbench_workers.runtimes.onnxruntime.memory import Memory
from quantbench_workers.runtimes.onnxruntime.session import Session
from quantbench_workers.runtimes.rounds import quick_speedup

_FEWEST_WINDOWS = 8
_SHARES = 8  # of the weights in 8 bits, it tries eighths
_CONTEXT_TIMED = 16


class _Candidate(NamedTuple):
    draft: Draft
    trial: SearchTrial


def search_bits(draft: Draft, config: Auto, context: Context) -> Draft:
    """It bisects with quick roundings, and then rounds the winner in full if that is no worse."""
    if context.samples.count < _FEWEST_WINDOWS:
        raise Unsupported(
            f"auto needs at least {_FEWEST_WINDOWS} windows to calibrate on.", "Bring more text."
        )
    deadline, count = time.monotonic() + config.seconds, context.samples.count
    unseen, seen = context.samples.split(TO_CONFIRM_SEARCH.of(count), context.seed)
    recipe = Quantize(weights=Scheme(type="int4"), exclude=config.exclude, device=config.device)
    job = BlockJob(draft, recipe, replace(context, open_samples=lambda: seen))
    narrow = job.first_pass()
    levels = job.sqnr_alone(narrow)
    wide = job.to_nearest(dict.fromkeys(job.sizes, recipe.scheme.in_eight_bits()))
    trials = _Trials(draft, unseen, context)

    def tried(eighths: int, rounded: Mapping[str, BlockWeight], how: str = "") -> bool:
        description = f"{eighths / _SHARES:.0%} of the weights in 8 bits{how}"
        return trials.is_kept(description, job.finished(rounded, levels))

    missed, kept = -1, _SHARES
    is_possible = tried(kept, wide)
    while is_possible and kept - missed > 1 and time.monotonic() < deadline:
        middle = (missed + kept) // 2
        chosen = {name: wide[name] for name in most_harmful(levels, job.sizes, middle / _SHARES)}
        missed, kept = (missed, middle) if tried(middle, narrow | chosen) else (middle, kept)
    out_of_time = time.monotonic() > deadline
    if is_possible and kept < _SHARES and not out_of_time:
        rounded = job.rounded(most_harmful(levels, job.sizes, kept / _SHARES))
        tried(kept, rounded, ", rounded on all samples")
    return trials.concluded(["The time budget ended the search."] * out_of_time)


class _Trials:
    def __init__(self, draft: Draft, samples: Samples, context: Context) -> None:
        self._draft, self._samples, self._context = draft, samples, context
        self._float = context.runner().load(draft.model)
        self._trials: list[SearchTrial] = []
        self._best: _Candidate | None = None  # each that is kept has no more bits than the last

    def is_kept(self, description: str, draft: Draft) -> bool:
        progress.report(f"Trying {description}")
        session = self._context.runner().load(as_on_this_processor(draft))
        quality = quality_against(self._float, session, self._samples)
        trial = SearchTrial(
            description=description,
            speedup=quick_speedup(self._step(session), self._step(self._float), self._context.seed),
            drop=quality.drop.value if quality.drop else None,
            agreement=quality.agreement,
            sqnr_db=quality.sqnr_db,
            kept=judge(quality, self._context.limits).kept,
            chosen=False,
        )
        self._trials.append(trial)
        if trial.kept:
            self._best = _Candidate(draft, trial)
        return trial.kept

    def concluded(self, notes: list[str]) -> Draft:
        best = self._best
        report = best.draft.reports[-1] if best else StepReport(step="auto")
        notes = [
            *report.notes,
            f"Candidates were judged on {self._samples.count} windows that did not calibrate.",
            *notes,
            *([] if best else ["Not even 8 bits kept the accuracy, so the model is unchanged."]),
        ]
        trials = tuple(
            each.model_copy(update={"chosen": best is not None and each is best.trial})
            for each in self._trials
        )
        report = report.model_copy(update={"step": "auto", "trials": trials, "notes": tuple(notes)})
        return replace(best.draft if best else self._draft, reports=(*self._draft.reports, report))

    def _step(self, session: Session) -> Staged:
        model = self._samples.model
        assert model.decoder is not None
        setup = Setup(threads=1, workload=TextGeneration(model.decoder), summary=model)
        depth = min(_CONTEXT_TIMED, (model.decoder.context or 2 * _CONTEXT_TIMED) // 2)
        calls = self._samples.for_timing(1, {CONTEXT: depth})
        return BoundDecoder(session, setup, Memory("cpu")).stage(calls)
