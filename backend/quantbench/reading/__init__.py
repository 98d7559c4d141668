"""How a data set is read for a model. It is all decided from their summaries, so it is instant."""

from dataclasses import dataclass, field, replace

from quantbench.errors import BadData
from quantbench.fit import check_labels, feeding
from quantbench.reading.judging import Judging, judging_of
from quantbench.reading.labels import class_numbers, label_range
from quantbench.reading.pictures import PicturePlan, picture_plan
from quantbench.reading.tables import TablePlan, table_plan
from quantbench.sources import LABELS, Dataset, DataSummary, ModelSummary, TensorInfo
from quantbench.spec import Spec


@dataclass(frozen=True)
class Reading:
    data: DataSummary  # of the arrays that the samples become
    classes: tuple[str, ...] = ()
    label_numbers: dict[str, int] = field(default_factory=dict)  # for labels written as text
    pictures: PicturePlan | None = None
    table: TablePlan | None = None
    judging: Judging = field(default_factory=Judging)
    notes: tuple[str, ...] = ()


def reading_of(model: ModelSummary, dataset: Dataset, spec: Spec, *, scored: bool) -> Reading:
    """Raises BadInput if they do not fit. Labels that are not scored need not."""
    try:
        reading = _inputs(model, dataset.summary, spec)
        feeding(model, reading.data)
        try:
            reading = _with_labels(reading, model, spec)
            check_labels(model, reading.data)
        except BadData:
            if scored:
                raise
            reading = replace(reading, data=_unlabelled(reading.data))
    except BadData as error:
        cause = f"'{dataset.name}' does not fit the model: {error.cause}"
        raise BadData(cause, error.remedy) from error
    return replace(reading, judging=judging_of(model, reading.data, spec.metric, insist=scored))


def _inputs(model: ModelSummary, data: DataSummary, spec: Spec) -> Reading:
    reading = Reading(data, classes=spec.classes or model.classes, notes=data.notes)
    if data.kind == "pictures":
        pictures = picture_plan(model, spec.pictures)
        data = _with_arrays(data, pictures.arrays, labelled=bool(data.label_names))
        return replace(
            reading, data=data, pictures=pictures, notes=(*data.notes, pictures.in_words)
        )
    if data.kind == "table":
        table = table_plan(model, data.columns, spec.table)
        label = None if table.label is None else data.columns[table.label]
        is_quantity = bool(label and label.decimals and not _is_classifier(model, spec))
        if label and not is_quantity and label.values is None:
            raise BadData(
                f"its column '{label.name}' has too many different values to hold classes.",
                "Name the right column as table.label, or set metric: rmse.",
            )
        names = label.values if label and not is_quantity else ()
        data = _with_arrays(data, table.arrays, labelled=bool(names or is_quantity))
        data = data.model_copy(update={"label_names": names})
        return replace(reading, data=data, table=table, notes=(*data.notes, table.in_words))
    return reading


def _is_classifier(model: ModelSummary, spec: Spec) -> bool:
    """A model with one output may give a quantity, and so takes its labels as numbers."""
    return spec.metric not in ("rmse", "mae") and model.values_for_each_sample != 1


def _with_arrays(data: DataSummary, rows: tuple[TensorInfo, ...], *, labelled: bool) -> DataSummary:
    labels = [TensorInfo(name=LABELS, dtype="float64", shape=())] * labelled
    arrays = (
        x.model_copy(update={"shape": (data.samples, *(x.shape or ()))}) for x in (*rows, *labels)
    )
    return data.model_copy(update={"arrays": tuple(arrays)})


def _with_labels(reading: Reading, model: ModelSummary, spec: Spec) -> Reading:
    if not (names := reading.data.label_names):
        return reading
    if model.task in ("embedding", "other") and not spec.classes:
        return replace(reading, data=_unlabelled(reading.data))
    numbers, notes = class_numbers(names, reading.classes, model.class_count)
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
