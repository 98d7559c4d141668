"""What a reader must know about the samples before trusting a run's figures."""

from collections.abc import Iterator, Mapping

from quantbench.inputs.plan import DatasetPlan
from quantbench.planning.request import RunRequest
from quantbench.planning.splits import data_use, shares_one_dataset
from quantbench.schema.assets import LABELS
from quantbench.schema.evidence import Observed, Score
from quantbench.schema.options.steps import BASELINE
from quantbench.schema.result import METRIC_NAMES

_NEAR_CHANCE = 0.15  # of the way from guessing to being always right
_FEWEST_TO_TELL = 20  # labelled samples


def notes_on(request: RunRequest, baseline: Score | None, also_calibrated: int) -> Iterator[str]:
    data, source = data_use(request), request.scoring_source
    if note := request.workload.note:
        yield note
    if request.workload.prompts:
        return
    if source is None:
        yield (
            "No data was given, so the inputs were random: the quality figures mean nothing, "
            "and calibrated variants are fit for timing only. Bring real samples."
        )
        return
    plan = request.plan_for(source)
    if baseline:
        yield from _on_the_baseline(baseline, plan, data.scored)
    if also_calibrated:
        yield (
            f"{also_calibrated} of the {data.scored} scored samples overlap with the calibration "
            "samples, which flatters the variants. Take them out of one of the two."
        )
    if shares_one_dataset(request):
        yield (
            f"{data.calibrated} of the {source.summary.samples} samples were set aside to "
            f"calibrate, and the other {data.scored} were scored."
        )
    yield from plan.notes
    if (other := request.calibration) and data.calibrated and not shares_one_dataset(request):
        yield from (f"In the calibration data: {note}" for note in other.summary.notes)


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
    if score.labelled >= _FEWEST_TO_TELL and score.classes:
        chance, share = 1 / score.classes, score.correct / score.labelled
        if share < chance + _NEAR_CHANCE * (1 - chance):
            yield (
                f"fp32 scores {share:.1%}, near chance ({chance:.1%}) or below it. That nearly "
                "always means wrong preprocessing, or labels in another order than the model's "
                "classes. Put that right before trusting any accuracy here."
            )
    if score.samples < scored and not score.rationed:
        yield f"{scored - score.samples} samples hold NaN or infinity, and were left out."
    if 0 < score.labelled < score.answers == score.samples:
        yield f"{score.samples - score.labelled} samples have no label, or a negative one."
    if score.metric in ("top5", "recall") and score.metric not in score.figures:
        yield f"The {METRIC_NAMES[score.metric]} was not used: too few classes or samples."
    has_labels = any(array.name == LABELS for array in plan.data.arrays)
    is_for_labels = plan.task_spec.task in ("classes", "regression")
    if has_labels and is_for_labels and not (score.labelled or score.figures):
        yield "The labels were not used: they are not one class number for each answer."
