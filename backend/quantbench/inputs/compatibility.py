"""Whether a data set fits a model, judged from their summaries alone."""

from collections.abc import Iterable
from dataclasses import dataclass

from quantbench.errors import BadData, BadModel, BadSpec, suggest
from quantbench.schema.assets import LABELS, DataSummary, ModelSummary, TensorInfo


@dataclass(frozen=True)
class InputBinding:
    """How rows of a data set become one call of the model."""

    arrays: dict[str, str]  # model input: the array that feeds it
    whole: frozenset[str]  # inputs for which one row is the whole tensor, with no batch axis added
    fixed_batch: int | None  # the only batch size that works, if there is one

    @property
    def natural_batch(self) -> int:
        return self.fixed_batch or 1


def binding(model: ModelSummary, data: DataSummary) -> InputBinding:
    arrays = {wanted.name: _array_for(wanted, model, data) for wanted in model.inputs}
    whole, fixed_sizes = set(), set()
    for wanted in model.inputs:
        array = arrays[wanted.name]
        _check_type(wanted, array)
        first = wanted.shape[0] if wanted.shape else None
        if _is_stack_of_whole_inputs(wanted, array):
            whole.add(wanted.name)
            # Batches of one can be joined into a larger batch, if the model takes that.
            if not wanted.shape or isinstance(first, int) or (array.shape or ())[1] != 1:
                fixed_sizes.add(1)
        elif isinstance(first, int):
            fixed_sizes.add(first)
    if len(fixed_sizes) > 1:
        raise BadData(
            f"the model's inputs fix their first axes at different sizes: {sorted(fixed_sizes)}.",
            "Give every array one more axis in front, so that each row is a whole input.",
        )
    if max(fixed_sizes, default=1) > 1 and any(None in (x.shape or ()) for x in arrays.values()):
        raise BadData(
            f"its samples differ in size, but the model takes {max(fixed_sizes)} at once.",
            "Give them all one size, or export the model with a free batch axis.",
        )
    names = {name: array.name for name, array in arrays.items()}
    return InputBinding(names, frozenset(whole), min(fixed_sizes, default=None))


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
    in_order = [array for array in data.arrays if array.name != LABELS]
    if data.unnamed and len(in_order) == len(model.inputs):
        return in_order[model.inputs.index(wanted)]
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


def check_labels(model: ModelSummary, data: DataSummary) -> None:
    labels = next((array for array in data.arrays if array.name == LABELS), None)
    if labels is None or any(wanted.name == LABELS for wanted in model.inputs):
        return
    if labels.dtype == "str" and not data.label_names:
        raise BadData("its labels are text.", "Save each as the number of its class, from 0.")
    classes = None if model.values_for_each_sample == 1 else model.class_count
    if data.label_range is None or classes is None:
        return
    low, high = data.label_range
    if high >= classes:
        raise BadData(
            f"its labels run from {low} to {high}, but the model has {classes} classes.",
            f"Number them from 0 to {classes - 1}, in the order of the model's outputs.",
        )
