"""What a reader must know about the samples before trusting a run's figures."""

import json
import re
from collections.abc import Iterator, Mapping

from quantbench.analysis.judgement import deciding_checks
from quantbench.analysis.quality import quality_of
from quantbench.inputs.plan import DatasetPlan
from quantbench.inputs.task import BY_SPEC
from quantbench.planning.request import RunRequest
from quantbench.planning.splits import shares_one_dataset
from quantbench.schema.evidence import Observed, Score
from quantbench.schema.options.metrics import DECODED, METRIC_NAMES, METRICS, title_of
from quantbench.schema.options.steps import BASELINE
from quantbench.schema.result import Check, DataUse
from quantbench.schema.spec import Spec
from quantbench.text import listed, plural

_UNUSED = "The labels were not used"
_TAKEN_FOR = {
    "multilabel": "several labels",
    "embedding": "an embedding",
    "regression": "quantities",
    "detection": "detections",
    "segmentation": "a class for each pixel",
    "ranking": "a ranking",
    "speech": "a transcript",
}
_MEASURES = {
    "agreement": "agreement with fp32",
    "rare-agreement": "agreement on all but the commonest class",
    "matched-rows": "the rows that match fp32's, and their SQNR",
    "sqnr": "SQNR",
}
_MOST_NAMED = 3
_LOW_BIT = {"MatMulNBits", "MatMulBnb4", "MatMulInteger", "DequantizeLinear"}
# Stored results keep their notes as plain text, so the routine ones are known by their words.
_ROUTINE = re.compile(
    r"\d+ of the \d+ samples were held out|A sample is a window|A call (is|makes) one|Decode is one"
    r"|Images are |Audio is mixed|(Text is|Features are|Detections are) read |Each word takes"
    r"|Transcripts are compared|The labels' classes were matched to the model's by name"
    r"|The .*, and cut into windows"
)
_ASKS_TO_CHECK = re.compile(r"[.:] [Ii]f ")


def is_routine(note: str) -> bool:
    """Whether it only says how the samples were read, split or timed. Any other is a warning."""
    return bool(_ROUTINE.match(note)) and not _ASKS_TO_CHECK.search(note)


def what_was_judged(request: RunRequest, baseline: Score | None) -> str | None:
    if not (baseline and baseline.checks and (source := request.scoring_source)):
        return None
    if request.workload.language:
        limits = request.spec.limits
        return (
            f"It is a language model, so its perplexity may grow by {limits.max_drop:g}%, and its "
            f"KL from {BASELINE} may reach {limits.most_kl:g} nats a token."
        )
    specs = {each.name: each for each in request.plan_for(source).task_spec.outputs}
    checks = deciding_checks(quality_of(baseline, "", ""), request.spec.limits)
    groups: dict[str, list[str]] = {}
    for name, task in baseline.tasks.items():
        spec = specs[name]
        own = (
            x
            for x in checks
            if x.output == name or task in DECODED or (task, x.measure) == ("rows", "matched-rows")
        )
        if check := next(own, None):
            why = spec.why if task in (spec.task, *DECODED) else "its labels are one-hot"
            by = _in_words(check)
            by += " and SQNR" if spec.is_guess and check.measure != "sqnr" else ""
            usual = next(x for x in baseline.checks if x.output == check.output)
            if usual.measure != check.measure and usual.constant is not None:
                by += f", since a constant prediction would pass {_in_words(usual)}"
            words = f"as {_TAKEN_FOR.get(task, task)}, because {why}, and judged by {by}"
            groups.setdefault(words, []).append(name)
    return " ".join(
        f"{listed(names, _MOST_NAMED)} {'is' if len(names) == 1 else 'are each'} read {words}."
        if baseline.tasks[names[0]] not in DECODED or len(names) == 1
        else f"{listed(names, _MOST_NAMED)} are read together {words}."
        for words, names in groups.items()
    )


def _in_words(check: Check) -> str:
    if check.measure == "agreement" and check.part:
        return f"{check.part}, with fp32's predictions for labels"
    return _MEASURES.get(check.measure) or title_of(check.measure)


def notes_on(
    request: RunRequest, data: DataUse, baseline: Score | None, also_calibrated: int
) -> Iterator[str]:
    source = request.scoring_source
    yield from filter(None, [request.workload.note])
    yield from (f"{x.name}: {note}" for x in request.spec.variants for note in x.notes or ())
    if request.workload.language and _LOW_BIT & request.model.summary.operators.keys():
        yield (
            f"The model is quantized already, so '{BASELINE}' is that file and no float baseline. "
            "To see what it lost, give the float model, and list this file as a variant."
        )
    if request.workload.prompts:
        return
    if source is None:
        yield (
            "No data was given, so the inputs were random: the quality figures mean nothing, "
            "and calibrated variants are fit for timing only. Bring real samples."
        )
        return
    plan = request.plan_for(source)
    if baseline and not plan.text:
        yield from _on_the_baseline(baseline, plan, data.scored)
        yield from _on_the_labels(baseline, plan, request.spec)
        yield from _on_the_task(baseline, plan, request.spec)
    if also_calibrated:
        remedy = "Take them out of one of the two."
        if plan.text and shares_one_dataset(request):
            remedy = "Does the text repeat itself, or is it unknown to the tokenizer?"
        yield (
            f"{also_calibrated} of the {data.scored} scored samples overlap with the calibration "
            f"samples, which flatters the variants. {remedy}"
        )
    if plan.text:
        others = f", and {plural(data.calibrated, 'other')} calibrated" if data.calibrated else ""
        yield f"A sample is a window of text: {data.scored} were scored{others}."
    elif shares_one_dataset(request):
        yield (
            f"{data.calibrated} of the {source.summary.samples} samples were held out to "
            f"calibrate, and the other {data.scored} were scored."
        )
    yield from plan.notes
    if (other := request.calibration) and data.calibrated and not shares_one_dataset(request):
        own = () if plan.text else other.summary.notes
        yield from (f"In the calibration data: {note}" for note in own)


def notes_on_rationing(target: str, observed: Mapping[str, Observed]) -> Iterator[str]:
    scores = {name: x.score for name, x in observed.items() if x.score and x.score.rationed}
    if scores:
        counts = " and ".join(f"{name} on {score.samples}" for name, score in scores.items())
        instead = f" The others are compared with onnxruntime's {BASELINE}."
        yield (
            f"On {target}, calls are too slow to score all samples: it scored {counts}."
            f"{instead if BASELINE in scores else ''} Tune it, or raise timing.seconds."
        )


def _on_the_baseline(score: Score, plan: DatasetPlan, scored: int) -> Iterator[str]:
    if score.samples < scored and not score.rationed:
        yield f"NaN or infinity ruled out {plural(scored - score.samples, 'sample')}."
    if score.same_noise:
        yield (
            "The model draws random numbers. Every variant was scored on a copy that draws the "
            "same ones; the files themselves are not seeded."
        )
    if score.tasks and (
        unseen := [x.name for x in plan.task_spec.outputs if x.name not in score.tasks]
    ):
        yield f"This runtime does not give {listed(unseen)} as numbers, so that was not compared."


def _on_the_labels(score: Score, plan: DatasetPlan, spec: Spec) -> Iterator[str]:
    """At most one note says that they were not used."""
    were_read = score.labelled or any(
        name in METRICS and METRICS[name].needs_labels for name in score.figures
    )
    hint = f" {score.labels_hint[0].upper()}{score.labels_hint[1:]}." if score.labels_hint else ""
    main = plan.task_spec.outputs[0]
    if score.labels_unfit and were_read:
        cause = (
            "" if hint else " That nearly always means wrong preprocessing, or the wrong labels."
        )
        if others := _other_candidates(plan, spec):
            hint += (
                f" They were compared with '{main.name}'. If they are for another output "
                f"({listed(others)}), name that as the spec's task.output."
            )
            cause = cause and " Otherwise, check the preprocessing and the labels."
        yield (
            f"{_UNUSED} to judge, since {score.labels_unfit}. fp32's own outputs decide in their "
            f"place.{hint}{cause}"
        )
    elif were_read:
        if hint:
            yield f"The labels may be numbered otherwise than the model's classes.{hint}"
        if score.void_labels:
            what = "samples" if score.answers == score.samples else "tokens or pixels"
            yield f"{score.void_labels:,} {what} have no label, or a void one, and do not count."
    elif (plan.has_labels or plan.drops_labels) and not any(_UNUSED in note for note in plan.notes):
        task = plan.decoding.task if plan.decoding else main.task
        kind = _TAKEN_FOR.get(task, task)
        why = f"they do not suit '{main.name}', which is read as {kind}"
        yield f"{_UNUSED}: {score.labels_unfit or why}. The spec's task can say what they are for."
    if score.metric in ("top5", "recall") and score.metric not in score.figures:
        yield f"The {METRIC_NAMES[score.metric]} was not used: too few classes or samples."


def _other_candidates(plan: DatasetPlan, spec: Spec) -> list[str]:
    """Outputs that the labels may be for, if the main one was only inferred."""
    if spec.task.output or plan.decoding:
        return []
    return [each.name for each in plan.task_spec.outputs[1:]]


def _on_the_task(score: Score, plan: DatasetPlan, spec: Spec) -> Iterator[str]:
    main = plan.task_spec.outputs[0]
    name_it = (
        f"Say what it means with task: {{outputs: {{{json.dumps(main.name)}: KIND}}}}, where KIND "
        "is classes, multilabel, regression, embedding, rows or values."
    )
    checks = deciding_checks(quality_of(score, "", ""), spec.limits)
    if all(check.measure == "sqnr" for check in checks if not check.is_guard):
        if main.task != "values" or plan.decoding:
            how = " Samples on which fp32's predictions differ more would let those judge."
        else:
            how = "" if main.why == BY_SPEC else f" {name_it}"
        yield f"The verdict rests on SQNR alone, and not on the task's own accuracy.{how}"
    elif main.is_guess:
        yield f"'{main.name}' only looks like scores, so its values must hold too. {name_it}"
