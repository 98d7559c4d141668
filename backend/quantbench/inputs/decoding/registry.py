"""Find the decoded task that a model and a data set make, if any."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from quantbench.errors import BadSpec
from quantbench.inputs.decoding import answers, detection, entities, ranking, segmentation, speech
from quantbench.inputs.decoding.base import Brought, Decoding
from quantbench.inputs.task import BY_SPEC
from quantbench.schema.assets import DataSummary, ModelSummary
from quantbench.schema.options.metrics import METRICS
from quantbench.schema.options.preprocessing import Sound

if TYPE_CHECKING:
    from quantbench.schema.spec import Spec

# The first that fits is taken.
_TASKS: dict[type[Decoding], Callable[[Brought], Decoding | None]] = {
    answers.Answers: answers.recognise,
    entities.Entities: entities.recognise,
    ranking.Ranking: ranking.recognise,
    speech.Speech: speech.recognise,
    segmentation.Segmentation: segmentation.recognise,
    detection.Detection: detection.recognise,
}


def find_decoding(
    model: ModelSummary, data: DataSummary, spec: "Spec", *, insist: bool
) -> Decoding | None:
    """Unless it has to `insist`, the task that the spec names need not fit."""
    stated: set[str] = set(spec.task.outputs.values())
    if spec.metric:
        stated = {"values" if spec.metric == "sqnr" else METRICS[spec.metric].task}
    named = [kind for kind in _TASKS if kind.task in stated]
    model = model.model_copy(update={"classes": spec.classes or model.classes})
    settings = spec.task, spec.pictures, spec.sound or Sound(), spec.table
    brought = Brought(model, data, *settings, is_stated=bool(named))
    for kind in named or ([] if spec.metric else _TASKS):
        if found := _TASKS[kind](brought):
            is_overruled = not named and not spec.task.outputs.keys().isdisjoint(found.outputs)
            return replace(found, why=BY_SPEC) if named else None if is_overruled else found
    if named and insist:
        raise BadSpec(
            f"The spec asks for the task '{named[0].task}', which needs {named[0].needs}.",
            "Bring those, or leave the metric and the task out.",
        )
    return None
