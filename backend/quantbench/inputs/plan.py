"""How a data set is read for a model. It is all decided from their summaries, so it is instant."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from quantbench.errors import BadData
from quantbench.inputs.compatibility import binding, check_labels
from quantbench.inputs.labels import class_numbers, label_range
from quantbench.inputs.numbers import number_in
from quantbench.inputs.pictures import PicturePlan, picture_plan
from quantbench.inputs.tables import TablePlan, table_plan
from quantbench.inputs.task import TaskSpec, infer_task, stated_task
from quantbench.schema.assets import LABELS, Dataset, DataSummary, ModelSummary, TensorInfo

if TYPE_CHECKING:  # every timed process imports this module, and needs no spec
    from quantbench.schema.spec import Spec


@dataclass(frozen=True)
class DatasetPlan:
    data: DataSummary  # of the arrays that the samples become
    classes: tuple[str, ...] = ()
    label_numbers: Mapping[str, float] = field(default_factory=dict)  # for labels written as text
    pictures: PicturePlan | None = None
    table: TablePlan | None = None
    task_spec: TaskSpec = field(default_factory=TaskSpec)
    notes: tuple[str, ...] = ()


def plan_dataset(
    model: ModelSummary, dataset: Dataset, spec: "Spec", *, scored: bool
) -> DatasetPlan:
    """Raises BadInput if they do not fit. Labels that are not scored need not."""
    try:
        reading = _inputs(model, dataset.summary, spec, scored)
        binding(model, reading.data)
        try:
            reading = _with_labels(reading, model, spec)
        except BadData:
            if scored:
                raise
            reading = replace(reading, data=_unlabelled(reading.data))
    except BadData as error:
        cause = f"'{dataset.name}' does not fit the model: {error.cause}"
        raise BadData(cause, error.remedy) from error
    return replace(reading, task_spec=infer_task(model, reading.data, spec.metric, insist=scored))


def _inputs(model: ModelSummary, data: DataSummary, spec: "Spec", scored: bool) -> DatasetPlan:
    reading = DatasetPlan(data, classes=spec.classes or model.classes, notes=data.notes)
    if data.kind == "pictures":
        pictures = picture_plan(model, spec.pictures)
        data = _with_arrays(data, pictures.arrays, labelled=bool(data.label_names))
        notes = *data.notes, pictures.in_words, *model.notes
        return replace(reading, data=data, pictures=pictures, notes=notes)
    if data.kind == "table":
        table = table_plan(model, data.columns, spec.table, insist=scored)
        label = None if table.label is None else data.columns[table.label]
        data = _with_arrays(data, table.arrays, labelled=bool(label and label.values != ()))
        data = data.model_copy(update={"label_names": (label and label.values) or ()})
        return replace(reading, data=data, table=table, notes=(*data.notes, table.in_words))
    return reading


def _with_arrays(data: DataSummary, rows: tuple[TensorInfo, ...], *, labelled: bool) -> DataSummary:
    labels = [TensorInfo(name=LABELS, dtype="float64", shape=())] * labelled
    arrays = (
        x.model_copy(update={"shape": (data.samples, *(x.shape or ()))}) for x in (*rows, *labels)
    )
    return data.model_copy(update={"arrays": tuple(arrays)})


def _with_labels(reading: DatasetPlan, model: ModelSummary, spec: "Spec") -> DatasetPlan:
    task, names = stated_task(model, spec.metric), reading.data.label_names
    if task in ("embedding", "other"):
        return replace(reading, data=_unlabelled(reading.data))
    table = reading.table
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
        return replace(reading, label_numbers=numbers)
    if names:
        reading = _with_classes(reading, model)
    elif table and any(array.name == LABELS for array in reading.data.arrays):
        raise BadData(
            "its label column has too many different values to hold classes.",
            "Name the right column as table.label, or set metric: rmse.",
        )
    check_labels(model, reading.data)
    return reading


def _with_classes(reading: DatasetPlan, model: ModelSummary) -> DatasetPlan:
    numbers, notes = class_numbers(reading.data.label_names, reading.classes, model.class_count)
    data = reading.data.model_copy(update={"label_range": label_range(numbers)})
    classes = reading.classes
    if not classes and sorted(numbers.values()) == list(range(model.class_count or 0)):
        classes = tuple(sorted(numbers, key=numbers.__getitem__))
    return replace(
        reading,
        data=data if numbers else _unlabelled(data),
        classes=classes,
        label_numbers=numbers,
        notes=(*reading.notes, *notes),
    )


def _unlabelled(data: DataSummary) -> DataSummary:
    arrays = tuple(each for each in data.arrays if each.name != LABELS)
    return data.model_copy(update={"arrays": arrays, "label_range": None, "label_names": ()})
