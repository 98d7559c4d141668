"""Write down how a run reads samples and outputs, so that a bundle can do the same without it."""

from contextlib import suppress
from dataclasses import asdict, fields, replace
from typing import Any

from quantbench.errors import BadInput
from quantbench.inputs.axes import named_batch_axis
from quantbench.inputs.compatibility import binding
from quantbench.inputs.decoding.answers import Answers
from quantbench.inputs.decoding.base import Decoding
from quantbench.inputs.decoding.detection import Detection
from quantbench.inputs.decoding.entities import Entities
from quantbench.inputs.decoding.ranking import Ranking
from quantbench.inputs.decoding.segmentation import Segmentation
from quantbench.inputs.decoding.speech import Speech
from quantbench.inputs.plan import DatasetPlan
from quantbench.inputs.tables import TablePlan, takes_text
from quantbench.inputs.task import OutputSpec, infer_task
from quantbench.planning.request import RunRequest
from quantbench.portable.plans import Framing
from quantbench.schema.assets import (
    CHAT,
    CHAT_TEMPLATE,
    TOKENIZER,
    TOKENIZER_CONFIG,
    Column,
    Dataset,
    DataSummary,
    Manifest,
    ModelSummary,
    TableReading,
    TensorInfo,
)
from quantbench.schema.evidence import Score
from quantbench.schema.options.preprocessing import NAMED_DELIMITERS
from quantbench.schema.result import Deployment

COMPANIONS = "variants/preprocessing/"  # among a result's files
COMPANION_NAMES = (TOKENIZER, TOKENIZER_CONFIG, CHAT_TEMPLATE, CHAT)

_Settings = dict[str, Any]


def deployment_of(request: RunRequest, baseline: Score | None) -> Deployment:
    model, source = request.model.summary, request.scoring_source
    brought = {name: each.summary for name, each in request.brought.items()}
    if request.workload.language:
        reading: _Settings = {"module": "text", "max_length": None, "pad_id": None}
        text = {"preprocessing": reading} if model.tokenizing else {}
        return for_token_ids().model_copy(update={"brought": brought, **text})
    scored = request.plan_for(source) if source else None
    own = None if scored and _reads_files(scored) else _for_its_own_kind(request)
    plan = scored or own or _for_arrays(model)
    if baseline and next(iter(baseline.tasks.values()), None) == "classes":
        is_one_hot = plan.task_spec.task == "multilabel"  # which only reading the labels told
        plan = replace(plan, task_spec=plan.task_spec.as_single_label()) if is_one_hot else plan
    found = _deployment(model, plan)
    reading = _preprocessing(model, own or plan)
    if own and scored and any(each["whole"] for each in found.inputs.values()):
        reading, own = found.preprocessing, None  # its arrays have an axis that those samples lack
    update = {"preprocessing": reading, "is_unchecked": own is not None, "brought": brought}
    return found.model_copy(update=update)


def companions_of(request: RunRequest, deployment: Deployment) -> dict[str, str]:
    """The model's own files that the preprocessing needs, by their paths in the result."""
    if deployment.preprocessing["module"] != "text":
        return {}
    names = COMPANION_NAMES if request.workload.language else (TOKENIZER,)
    kept = request.model.manifest.companions
    return {COMPANIONS + name: kept[name] for name in names if name in kept}


def for_token_ids() -> Deployment:
    return Deployment(task={"module": "generation"})


def for_arrays(model: ModelSummary) -> Deployment:
    """What the model's summary alone allows."""
    return _deployment(model, _for_arrays(model))


def _deployment(model: ModelSummary, plan: DatasetPlan) -> Deployment:
    how = binding(model, plan.data, plan.batch_axes)
    ranks = {each.name: len(each.shape or "?") - 1 for each in plan.data.arrays}
    outputs = plan.task_spec.outputs
    return Deployment(
        task=_decoded(plan.decoding) or _plain(outputs[0], model),
        inputs={
            name: {
                "array": array,
                "sample_rank": ranks[array],
                "whole": name in how.whole,
                "batch_axis": how.batch_axes[name],
            }
            for name, array in how.arrays.items()
        },
        output_batch_axes={each.name: each.batch_axis for each in outputs if each.batch_axis},
        fixed_batch=how.fixed_batch,
    )


def _reads_files(plan: DatasetPlan) -> bool:
    return bool(plan.pictures or plan.sound or plan.table)


def _for_its_own_kind(request: RunRequest) -> DatasetPlan | None:
    """For a run on arrays or no data. The model may say how it reads text, images or sound."""
    model = request.model.summary
    data = DataSummary(samples=1, arrays=(), size_bytes=0)
    if model.tokenizing and takes_text(model):
        is_asked = any("start" in each.name for each in model.outputs)
        names = ("question", "context") if is_asked else ("text",)
        columns = tuple(Column(name=name, decimals=()) for name in names)
        data = data.model_copy(update={"kind": "table", "columns": columns})
    elif model.pictures or model.sound:
        data = data.model_copy(update={"kind": "pictures" if model.pictures else "sound"})
    else:
        return None
    with suppress(BadInput):
        dataset = Dataset(name="", manifest=Manifest(entry="", files={}), summary=data)
        return request.plan_for(dataset)
    return None


def _for_arrays(model: ModelSummary) -> DatasetPlan:
    """As random inputs are made: each sample is whole, unless all inputs start with the batch."""
    firsts = {each.shape[0] if each.shape else "none" for each in model.inputs}
    are_whole = "none" in firsts or len({x for x in firsts if isinstance(x, int)}) > 1
    are_whole |= any(named_batch_axis(each.shape) for each in model.inputs)

    def stored(wanted: TensorInfo) -> TensorInfo:
        batch = named_batch_axis(wanted.shape) or 0
        axes = enumerate(wanted.shape or ())
        sizes = [x if isinstance(x, int) else 1 if place == batch else 2 for place, x in axes]
        return wanted.model_copy(update={"shape": (1, *(sizes if are_whole else sizes[1:]))})

    data = DataSummary(samples=1, arrays=tuple(map(stored, model.inputs)), size_bytes=0)
    return DatasetPlan(data, task_spec=infer_task(model, data))


def _preprocessing(model: ModelSummary, plan: DatasetPlan) -> _Settings:
    if images := plan.pictures:
        framing = {each.name: getattr(images, each.name) for each in fields(Framing)}
        return {
            "module": "images",
            "input": images.input.name,
            "framing": {x: list(y) if isinstance(y, tuple) else y for x, y in framing.items()},
            "masks": {each.name: list(each.shape or ()) for each in images.arrays[1:]},
        }
    if (sound := plan.sound) and sound.spectrogram:
        return {"module": "spectrogram", "rate": sound.rate, "spectrogram": dict(sound.spectrogram)}
    if sound:
        names = "rate", "normalize", "length", "ranks"
        return {"module": "sound", **{name: getattr(sound, name) for name in names}}
    if (table := plan.table) and table.text and model.tokenizing:
        pad_id = model.tokenizing.pad_id if table.padded else None
        embeds_each = isinstance(plan.decoding, Ranking) and plan.decoding.embeds
        is_pair = len(table.text) == 2 and not embeds_each
        return {"module": "text", "max_length": table.max_length, "pad_id": pad_id, "pair": is_pair}
    return _features(table, plan.data) if table else {"module": "arrays"}


def _features(table: TablePlan, data: DataSummary) -> _Settings:
    names, how = [each.name for each in data.columns], data.table_reading or TableReading()
    delimiter = NAMED_DELIMITERS.get(how.delimiter or "", how.delimiter)
    return {
        "module": "table",
        "inputs": {
            array.name: {"columns": [names[x] for x in places], "shape": list(array.shape or ())}
            for array, places in zip(table.arrays, table.features, strict=True)
        },
        "decimals": {names[x]: mark for x, mark in table.decimals.items() if x != table.label},
        "delimiter": delimiter or ",",
        "encoding": "utf-8-sig" if how.encoding in (None, "utf-8", "ascii") else how.encoding,
    }


def _decoded(decoding: Decoding | None) -> _Settings | None:
    """None too for a task that ran on arrays, and so has no text or image to point into."""
    if decoding is None or not (decoding.reading or isinstance(decoding, Speech)):
        return None
    settings: _Settings = {"module": decoding.task, "output": decoding.outputs[0]}
    match decoding:
        case Detection(layout=layout, named_classes=named, threshold=threshold):
            settings["layout"] = asdict(layout)
            return settings | {"named_classes": named, "threshold": threshold}
        case Segmentation(class_axis=axis, threshold=threshold):
            return settings | {"class_axis": axis, "threshold": threshold}
        case Answers(outputs=outputs, may_abstain=may_abstain):
            return settings | {"outputs": list(outputs), "may_abstain": may_abstain}
        case Ranking(embeds=embeds, pooling=pooling):
            return settings | {"embeds": embeds, "pooling": pooling}
        case Speech(blank=blank):
            return settings | {"blank": blank}
        case Entities():
            return settings
    return None


def _plain(main: OutputSpec, model: ModelSummary) -> _Settings:
    if main.task not in ("classes", "multilabel"):
        return {"module": "values"}
    return {
        "module": main.task,
        "output": main.name,
        "class_axis": main.axis,
        "threshold": main.threshold,
        "ends_in_softmax": model.ending(main.name) == "Softmax",
        "is_ranking": main.is_ranking,
    }
