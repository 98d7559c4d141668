"""How a data set is read for a model. It is all decided from their summaries, so it is instant."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from quantbench.errors import BadData
from quantbench.inputs.compatibility import InputBinding, binding, check_labels
from quantbench.inputs.decoding.base import Decoding
from quantbench.inputs.decoding.registry import find_decoding
from quantbench.inputs.labels import class_numbers, label_range, plain_name, with_label_array
from quantbench.inputs.pictures import PicturePlan, picture_plan
from quantbench.inputs.sound import SoundPlan, sound_plan
from quantbench.inputs.tables import TablePlan, table_plan
from quantbench.inputs.task import TaskSpec, infer_task, main_output, stated_task
from quantbench.portable.inputs.numbers import number_in
from quantbench.schema.assets import LABELS, Dataset, DataSummary, ModelSummary, TensorInfo
from quantbench.schema.options.metrics import DECODED, OF_DECODED_TASKS, Metric, usual_metric
from quantbench.schema.options.preprocessing import Sound
from quantbench.text import listed

if TYPE_CHECKING:  # every timed process imports this module, and needs no spec
    from quantbench.schema.spec import Spec

_WITH_LABELS = ("classes", "multilabel", "regression")


@dataclass(frozen=True)
class TextPlan:
    """Where a language model's text is. With no columns, it is the whole file, or token ids."""

    window: int
    column: int | None = None
    messages: tuple[tuple[int, int], ...] = ()  # the columns of each turn's role and content


@dataclass(frozen=True)
class DatasetPlan:
    data: DataSummary  # of the arrays that the samples become
    classes: tuple[str, ...] = ()
    label_numbers: Mapping[str, float] = field(default_factory=dict)  # for labels written as text
    pictures: PicturePlan | None = None
    sound: SoundPlan | None = None
    table: TablePlan | None = None
    text: TextPlan | None = None
    decoding: Decoding | None = None
    task_spec: TaskSpec = field(default_factory=TaskSpec)
    notes: tuple[str, ...] = ()
    batch_axes: Mapping[str, int | None] = field(default_factory=dict)  # as the spec states them
    drops_labels: bool = False  # the data has some, which are of no use

    @property
    def has_labels(self) -> bool:
        return self.decoding.has_labels if self.decoding else _has_labels(self.data)


def plan_dataset(
    model: ModelSummary, dataset: Dataset, spec: "Spec", *, scored: bool
) -> DatasetPlan:
    """Raises BadInput if they do not fit. Labels that are not scored need not."""
    if dataset.summary.kind == "text":
        raise BadData(" ".join(dataset.summary.notes), "As it is, only a language model reads it.")
    try:
        data = with_label_array(model, dataset.summary)
        decoding = find_decoding(model, data, spec, insist=scored)
        asked, spec = spec.metric, _without_decoded_tasks(spec)
        plan = _inputs(model, data, spec, decoding, scored)
        plan = _naming_spare_arrays(plan, binding(model, plan.data, spec.task.batch_axis))
        had_labels = _has_labels(plan.data) or data.annotations is not None
        if decoding:
            metric = asked if asked in OF_DECODED_TASKS else usual_metric(decoding.task)
            plan = _decoded(plan, decoding, model, spec, metric)
            return replace(plan, drops_labels=had_labels and not decoding.has_labels)
        model = model.leading_with(main_output(model, plan.data, spec.task))
        try:
            plan = _with_labels(plan, model, spec)
        except BadData:
            if scored:
                raise
            plan = replace(plan, data=_unlabelled(plan.data))
    except BadData as error:
        cause = f"'{dataset.name}' does not fit the model: {error.cause}"
        raise BadData(cause, error.remedy) from error
    task_spec = infer_task(model, plan.data, spec.metric, spec.task, insist=scored)
    if task_spec.task not in _WITH_LABELS and all(each.name != LABELS for each in model.inputs):
        plan = replace(plan, data=_unlabelled(plan.data))
    return replace(
        plan,
        task_spec=task_spec,
        batch_axes=spec.task.batch_axis,
        drops_labels=had_labels and not _has_labels(plan.data),
    )


def _naming_spare_arrays(plan: DatasetPlan, how: InputBinding) -> DatasetPlan:
    """They may be labels under a name of their own."""
    spare = [x.name for x in plan.data.arrays if x.name not in (LABELS, *how.arrays.values())]
    note = f"These arrays feed no input and are not read as labels: {listed(spare)}."
    return replace(plan, notes=(*plan.notes, note)) if spare else plan


def _has_labels(data: DataSummary) -> bool:
    return any(array.name == LABELS for array in data.arrays)


def _without_decoded_tasks(spec: "Spec") -> "Spec":
    """For reading each output by itself."""
    outputs = {name: task for name, task in spec.task.outputs.items() if task not in DECODED}
    metric = None if spec.metric in OF_DECODED_TASKS else spec.metric
    task = spec.task.model_copy(update={"outputs": outputs})
    return spec.model_copy(update={"metric": metric, "task": task})


def _decoded(
    plan: DatasetPlan, decoding: Decoding, model: ModelSummary, spec: "Spec", metric: Metric | None
) -> DatasetPlan:
    """Each output is still read by itself, for its SQNR."""
    unlabelled = _unlabelled(plan.data)
    found = infer_task(model.leading_with(decoding.outputs[0]), unlabelled, None, spec.task)
    outputs = (
        replace(each, why=decoding.why, is_guess=False) if each.name in decoding.outputs else each
        for each in found.outputs
    )
    return replace(
        plan,
        data=unlabelled if decoding.reading or not decoding.has_labels else plan.data,
        classes=decoding.classes,
        task_spec=replace(found, outputs=tuple(outputs), metric=metric),
        decoding=decoding,
        notes=(*plan.notes, *decoding.notes),
        batch_axes=spec.task.batch_axis,
    )


def _inputs(
    model: ModelSummary, data: DataSummary, spec: "Spec", decoding: Decoding | None, scored: bool
) -> DatasetPlan:
    plan = DatasetPlan(data, classes=spec.classes or model.classes, notes=data.notes)
    own = decoding and decoding.reading
    if data.kind == "sound":
        sound = own if isinstance(own, SoundPlan) else sound_plan(model, spec.sound or Sound())
        data = _with_arrays(data, sound.arrays, labelled=bool(data.label_names))
        return replace(plan, data=data, sound=sound, notes=(*data.notes, sound.in_words))
    if data.kind == "pictures":
        pictures = own if isinstance(own, PicturePlan) else picture_plan(model, spec.pictures)
        data = _with_arrays(data, pictures.arrays, labelled=bool(data.label_names))
        notes = *data.notes, pictures.in_words, *model.notes
        return replace(plan, data=data, pictures=pictures, notes=notes)
    if data.kind == "table":
        table = (
            own
            if isinstance(own, TablePlan)
            else table_plan(model, data.columns, spec.table, insist=scored)
        )
        label = None if table.label is None else data.columns[table.label]
        data = _with_arrays(data, table.arrays, labelled=bool(label and label.values != ()))
        data = data.model_copy(update={"label_names": (label and label.values) or ()})
        return replace(plan, data=data, table=table, notes=(*data.notes, table.in_words))
    return plan


def _with_arrays(data: DataSummary, rows: tuple[TensorInfo, ...], *, labelled: bool) -> DataSummary:
    labels = [TensorInfo(name=LABELS, dtype="float64", shape=())] * labelled
    arrays = (
        x.model_copy(update={"shape": (data.samples, *(x.shape or ()))}) for x in (*rows, *labels)
    )
    return data.model_copy(update={"arrays": tuple(arrays)})


def _with_labels(plan: DatasetPlan, model: ModelSummary, spec: "Spec") -> DatasetPlan:
    task, names = stated_task(model, spec.metric, spec.task), plan.data.label_names
    if task and task not in _WITH_LABELS:
        return replace(plan, data=_unlabelled(plan.data))
    table = plan.table
    decimal = table.decimals.get(table.label) if table and table.label is not None else None
    decimal = decimal or ("comma" if any("," in name for name in names) else "point")
    quantities = {name: number_in(name, decimal) for name in names}
    numbers = {name: number for name, number in quantities.items() if number is not None}
    # A model with one output may give a quantity, or the score of one of two classes.
    is_binary = bool(names) and set(numbers.values()) <= {0, 1}
    may_be_quantity = task is None and model.values_for_each_sample == 1 and not is_binary
    if (task == "regression" or may_be_quantity) and len(numbers) == len(names):
        if table and table.label not in (None, *table.decimals):
            raise BadData(
                "its labels are not all numbers.", "Name the right column as table.label."
            )
        return replace(plan, label_numbers=numbers)
    if names:
        plan = _with_classes(plan, model)
    elif table and _has_labels(plan.data):
        raise BadData(
            "its label column has too many different values to hold classes.",
            "Name the right column as table.label, or set metric: rmse.",
        )
    check_labels(model, plan.data, spec.task.void_label)
    return plan


def _with_classes(plan: DatasetPlan, model: ModelSummary) -> DatasetPlan:
    if model.outputs[0].dtype == "str":  # it names its class, so any numbering will do
        names = {plain_name(name): name for name in plan.data.label_names}
        plan = replace(plan, classes=tuple(names[key] for key in sorted(names)))
    numbers, notes = class_numbers(plan.data.label_names, plan.classes, model.class_count)
    data = plan.data.model_copy(update={"label_range": label_range(numbers)})
    classes = plan.classes
    spellings = {number: label for label, number in numbers.items()}
    if not classes and sorted(spellings) == list(range(model.class_count or 0)):
        classes = tuple(spellings[number] for number in sorted(spellings))
    return replace(
        plan,
        data=data if numbers else _unlabelled(data),
        classes=classes,
        label_numbers=numbers,
        notes=(*plan.notes, *notes),
    )


def _unlabelled(data: DataSummary) -> DataSummary:
    arrays = tuple(each for each in data.arrays if each.name != LABELS)
    return data.model_copy(update={"arrays": arrays, "label_range": None, "label_names": ()})
