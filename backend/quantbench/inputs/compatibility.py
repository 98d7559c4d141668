"""Whether a data set fits a model, judged from their summaries alone."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from quantbench.errors import BadData, BadModel, BadSpec, suggest
from quantbench.inputs.axes import Shape, named_batch_axis
from quantbench.schema.assets import LABELS, DataSummary, ModelSummary, TensorInfo


@dataclass(frozen=True)
class InputBinding:
    """How rows of a data set become one call of the model."""

    arrays: dict[str, str]  # model input: the array that feeds it
    whole: frozenset[str]  # inputs for which one row is the whole tensor, with no batch axis added
    fixed_batch: int | None  # the only batch size that works, if there is one
    batch_axes: dict[str, int | None]  # by input. None: a call has one value for all its samples

    @property
    def natural_batch(self) -> int:
        return self.fixed_batch or 1


def binding(
    model: ModelSummary, data: DataSummary, stated: Mapping[str, int | None] | None = None
) -> InputBinding:
    """`stated` are the batch axes that the spec gives."""
    arrays = {wanted.name: _array_for(wanted, model, data) for wanted in model.inputs}
    for name in (stated or {}).keys() - arrays.keys():
        raise BadSpec(
            f"The spec's task.batch_axis names '{name}', which is no input.", suggest(name, arrays)
        )
    whole, axes, sizes = set(), dict[str, int | None](), dict[str, int | None]()
    for wanted in model.inputs:
        _check_type(wanted, arrays[wanted.name])
        _check_values(arrays[wanted.name], data)
        axis, is_whole = _batch_axis(wanted, arrays[wanted.name], stated or {})
        size = 1 if axis is None else wanted.shape[axis] if wanted.shape else None
        axes[wanted.name], sizes[wanted.name] = axis, size if isinstance(size, int) else None
        whole |= {wanted.name} if is_whole else set()
    if None in sizes.values():  # beside a free batch, a scalar or a state serves all of a call
        for name in [name for name, size in sizes.items() if size == 1]:
            axes[name], sizes[name] = None, None
    fixed_sizes = set(filter(None, sizes.values()))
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
    return InputBinding(names, frozenset(whole), min(fixed_sizes, default=None), axes)


def check_axes(model: ModelSummary, names: Iterable[str]) -> None:
    """The axes of a sweep must be named, dynamic axes of the inputs, other than the batch."""
    shapes = [each.shape for each in model.inputs if each.shape]
    batch_axes = {shape[named_batch_axis(shape) or 0] for shape in shapes}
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
    if other.kind == "gguf":
        raise BadModel(
            f"The file of '{variant}' is a GGUF file, which is for a language model and its text.",
            "Bring an ONNX file.",
        )
    wanted, given = (
        {(x.name, _kind(x.dtype)) for x in summary.inputs} for summary in (model, other)
    )
    if wanted != given:
        raise BadModel(
            f"The file of '{variant}' takes {_list(other.inputs)}, "
            f"but the model takes {_list(model.inputs)}.",
            "Export it with the same input names. Only the widths of their types may differ.",
        )
    if not {output.name for output in model.outputs} <= {output.name for output in other.outputs}:
        raise BadModel(
            f"The file of '{variant}' gives {_list(other.outputs)}, "
            f"but the model gives {_list(model.outputs)}.",
            "Export it with the same output names.",
        )
    shapes = {each.name: each for each in other.inputs}
    for own in model.inputs:
        _check_same_shape(own, variant, shapes[own.name])


def check_takes_samples(
    variant: str, other: ModelSummary, data: DataSummary, how: InputBinding
) -> None:
    """A file made elsewhere may fix an axis that the model leaves free."""
    arrays = {each.name: each for each in data.arrays}
    for theirs in other.inputs:
        array = arrays[how.arrays[theirs.name]]
        if how.batch_axes[theirs.name] == 0 and array.shape:
            fed = array.shape[1:] if theirs.name in how.whole else array.shape
            if theirs.shape and _sizes_differ(fed[1:], theirs.shape[1:]):
                raise BadModel(
                    f"The file of '{variant}' takes '{theirs.name}' as {theirs.describe_shape()}, "
                    f"but the samples have shape {array.describe_shape()}.",
                    "Export it with the model's dynamic axes, or bring samples of its size.",
                )


def _check_same_shape(own: TensorInfo, variant: str, theirs: TensorInfo) -> None:
    """The first axis is left out, since a fixed batch size only limits what is timed."""
    if own.shape and theirs.shape and _sizes_differ(own.shape[1:], theirs.shape[1:]):
        raise BadModel(
            f"The file of '{variant}' takes '{own.name}' as {theirs.describe_shape()}, "
            f"but the model takes {own.describe_shape()}.",
            "Export it with the same input shape.",
        )


def _sizes_differ(ours: Shape, theirs: Shape) -> bool:
    return len(ours) != len(theirs) or any(
        isinstance(x, int) and isinstance(y, int) and x != y
        for x, y in zip(ours, theirs, strict=True)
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


def _check_values(array: TensorInfo, data: DataSummary) -> None:
    if array.name in (data.never_finite or ()):
        raise BadData(
            f"every sample of '{array.name}' holds NaN or infinity.",
            "Check your preprocessing, for example for a division by zero.",
        )


def _batch_axis(
    wanted: TensorInfo, array: TensorInfo, stated: Mapping[str, int | None]
) -> tuple[int | None, bool]:
    """Give it, and whether each of the array's rows is a whole input, with that axis in it."""
    shape, row = wanted.shape, (array.shape or ())[1:]
    if shape is None:
        return (axis := stated.get(wanted.name, 0)), axis is None
    free = [index for index, axis in enumerate(shape) if not isinstance(axis, int)]
    likely = [0] if shape else []
    if wanted.name in stated:
        given = stated[wanted.name]
        likely = (
            [] if given is None or not -len(shape) <= given < len(shape) else [given % len(shape)]
        )
    elif (named := named_batch_axis(shape)) is not None:
        likely = [named]
    elif free == [1] and shape[0] != 1:  # as time-major sequences and recurrent states are
        likely = [1, 0]
    elif len(free) == 1:
        likely += free
    for axis in likely:
        if _fits((*shape[:axis], *shape[axis + 1 :]), row):
            return axis, False
    if _fits(shape, row):
        # Batches of one can be joined into a larger batch, if the model takes that.
        return next((axis for axis in likely if axis in free and row[axis] == 1), None), True
    first = likely[0] if likely else None
    rest = shape if first is None else (*shape[:first], *shape[first + 1 :])
    right = TensorInfo(name=array.name, dtype=array.dtype, shape=("samples", *rest))
    reordered = sorted(map(str, row)) == sorted(map(str, rest))
    raise BadData(
        f"'{array.name}' has shape {array.describe_shape()}, "
        f"but the model takes {wanted.describe_shape()}.",
        f"{'Transpose it to' if reordered else 'Save it with shape'} {right.describe_shape()}.",
    )


def _fits(shape: Shape, row: Shape) -> bool:
    return len(shape) == len(row) and all(
        axis == size for axis, size in zip(shape, row, strict=True) if isinstance(axis, int)
    )


def check_labels(model: ModelSummary, data: DataSummary, void_label: int | None) -> None:
    labels = next((array for array in data.arrays if array.name == LABELS), None)
    if labels is None or any(wanted.name == LABELS for wanted in model.inputs):
        return
    if labels.dtype == "str" and not data.label_names:
        raise BadData("its labels are text.", "Save each as the number of its class, from 0.")
    classes = None if model.values_for_each_sample == 1 else model.class_count
    if data.label_range is None or classes is None:
        return
    low, high = data.label_range
    if high >= classes and high != void_label:
        raise BadData(
            f"its labels run from {low} to {high}, but the model has {classes} classes.",
            f"Number them from 0 to {classes - 1}, in the order of the model's outputs. If "
            f"{high} marks samples that do not count, set task: {{void_label: {high}}}.",
        )
