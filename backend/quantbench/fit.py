"""Whether a data set fits a model, judged from their summaries alone."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from quantbench.errors import BadData, BadModel, BadSpec, suggest
from quantbench.sources import LABELS, Dataset, DataSummary, ModelSummary, TensorInfo


@dataclass(frozen=True)
class Feeding:
    """How rows of a data set become one call of the model."""

    arrays: dict[str, str]  # model input: the array that feeds it
    whole: frozenset[str]  # inputs for which one row is the whole tensor, with no batch axis added
    fixed_batch: int | None  # the only batch size that works, if there is one

    @property
    def natural_batch(self) -> int:
        return self.fixed_batch or 1


def check_fit(model: ModelSummary, dataset: Dataset, *, scored: bool) -> None:
    try:
        feeding(model, dataset.summary)
        if scored:
            _check_labels(model, dataset.summary)
    except BadData as error:
        cause = f"'{dataset.name}' does not fit the model: {error.cause}"
        raise BadData(cause, error.remedy) from error


def feeding(model: ModelSummary, data: DataSummary) -> Feeding:
    arrays = {wanted.name: _array_for(wanted, model, data) for wanted in model.inputs}
    whole, fixed_sizes = set(), set()
    for wanted in model.inputs:
        array = arrays[wanted.name]
        _check_type(wanted, array)
        if _is_stack_of_whole_inputs(wanted, array):
            whole.add(wanted.name)
        elif wanted.shape and isinstance(wanted.shape[0], int):
            fixed_sizes.add(wanted.shape[0])
    if whole:
        fixed_sizes.add(1)
    if len(fixed_sizes) > 1:
        raise BadData(
            f"the model's inputs fix their first axes at different sizes: {sorted(fixed_sizes)}.",
            "Give every array one more axis in front, so that each row is a whole input.",
        )
    names = {name: array.name for name, array in arrays.items()}
    return Feeding(names, frozenset(whole), min(fixed_sizes, default=None))


def check_axes(model: ModelSummary, names: Iterable[str]) -> None:
    """The axes of a sweep must be named, dynamic axes of the inputs, other than the batch."""
    shapes = [each.shape for each in model.inputs if each.shape]
    batch_axes = {shape[0] for shape in shapes}
    free = [
        axis
        for shape in shapes
        for axis in shape
        if isinstance(axis, str) and axis not in batch_axes
    ]
    for name in names:
        if name in batch_axes:
            raise BadSpec(f"'{name}' is the model's batch axis.", "Sweep it with batch_sizes.")
        if name not in free:
            raise BadSpec(
                f"The spec's sweep.axes names '{name}', but the model has no such dynamic axis.",
                suggest(name, free)
                if free
                else "Export the model with that axis dynamic and named.",
            )


def check_same_interface(model: ModelSummary, variant: str, other: ModelSummary) -> None:
    """A file made elsewhere must take the model's inputs and give the model's outputs."""
    wanted, given = ({(i.name, i.dtype) for i in each.inputs} for each in (model, other))
    if wanted != given:
        raise BadModel(
            f"The file of '{variant}' takes {_list(other.inputs)}, "
            f"but the model takes {_list(model.inputs)}.",
            "Export it with the same input names and types.",
        )
    if not {output.name for output in model.outputs} <= {output.name for output in other.outputs}:
        raise BadModel(
            f"The file of '{variant}' gives {_list(other.outputs)}, "
            f"but the model gives {_list(model.outputs)}.",
            "Export it with the same output names.",
        )


def _list(tensors: tuple[TensorInfo, ...]) -> str:
    return ", ".join(f"'{tensor.name}' ({tensor.dtype})" for tensor in tensors)


def _array_for(wanted: TensorInfo, model: ModelSummary, data: DataSummary) -> TensorInfo:
    by_name = {array.name: array for array in data.arrays}
    if wanted.name in by_name:
        return by_name[wanted.name]
    taken = {LABELS, *(each.name for each in model.inputs)}
    spare = [name for name in by_name if name not in taken]
    rename = f"Rename '{spare[0]}' to '{wanted.name}'." if len(spare) == 1 else ""
    raise BadData(
        f"it has no array for the input '{wanted.name}'; it holds {_list(data.arrays)}.",
        rename or f"Save one array for each input, by name: {_list(model.inputs)}.",
    )


def _kind(dtype: str) -> str:
    return "float" if "float" in dtype else "int" if "int" in dtype else dtype


def _check_type(wanted: TensorInfo, array: TensorInfo) -> None:
    # Widths may differ: values are converted as they are read, and refused if they do not fit.
    # Integers for a float input are not, because they are nearly always unnormalised pixels.
    kinds = _kind(wanted.dtype), _kind(array.dtype)
    if kinds[0] != kinds[1] and set(kinds) != {"int", "bool"}:
        raise BadData(
            f"'{array.name}' holds {array.dtype}, but the model takes {wanted.dtype}.",
            f"Preprocess it as you do for the model, and save it as {wanted.dtype}.",
        )


def _is_stack_of_whole_inputs(wanted: TensorInfo, array: TensorInfo) -> bool:
    if wanted.shape is None:
        return False
    row = (array.shape or ())[1:]
    for whole, axes in ((False, wanted.shape[1:]), (True, wanted.shape)):
        fits = len(axes) == len(row) and all(
            axis == size for axis, size in zip(axes, row, strict=True) if isinstance(axis, int)
        )
        if fits and (whole or wanted.shape):
            return whole
    right = TensorInfo(name=array.name, dtype=array.dtype, shape=("samples", *wanted.shape[1:]))
    reordered = sorted(map(str, row)) == sorted(map(str, wanted.shape[1:]))
    raise BadData(
        f"'{array.name}' has shape {array.describe_shape()}, "
        f"but the model takes {wanted.describe_shape()}.",
        f"{'Transpose it to' if reordered else 'Save it with shape'} {right.describe_shape()}.",
    )


def _check_labels(model: ModelSummary, data: DataSummary) -> None:
    labels = next((array for array in data.arrays if array.name == LABELS), None)
    if labels is None or any(wanted.name == LABELS for wanted in model.inputs):
        return
    if labels.dtype == "str":
        raise BadData("its labels are text.", "Save each as the number of its class, from 0.")
    if data.label_range is None or (classes := _class_count(model)) is None:
        return
    low, high = data.label_range
    if high >= classes:
        raise BadData(
            f"its labels run from {low} to {high}, but the model has {classes} classes.",
            f"Number them from 0 to {classes - 1}, in the order of the model's outputs.",
        )


def _class_count(model: ModelSummary) -> int | None:
    """The number of classes, if the first output is plainly one row of scores for each sample."""
    output = model.outputs[0]
    axes = (output.shape or ())[1:]
    sizes = [axis for axis in axes if isinstance(axis, int)]
    if _kind(output.dtype) != "float" or len(sizes) != len(axes):
        return None
    count = math.prod(sizes)
    return count if count > 1 and count in sizes else None
