"""Export a torch module, with some of its samples as the examples."""

import copy
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch

from quantbench.client.torch_export import Axes, Inputs, export_checked
from quantbench.errors import BadData, BadModel
from quantbench.inputs.labels import named_like_labels
from quantbench.inputs.pictures import picture_plan
from quantbench.inputs.plan import DatasetPlan
from quantbench.inputs.tables import table_plan
from quantbench.schema.assets import LABELS, Dataset, ModelSummary, TensorInfo
from quantbench.schema.spec import Spec
from quantbench.storage.local import Store
from quantbench.text import listed
from quantbench_cli.python_api.data_files import Signature
from quantbench_cli.python_api.forward import by_place, signature_of
from quantbench_workers.arrays import Tensors
from quantbench_workers.data.sources import Source
from quantbench_workers.models.from_timm import facts_of_module

_ROWS_OF_ONE_SIZE, _ROWS_OF_MANY_SIZES = 16, 256  # that are looked at


def export_on(
    module: torch.nn.Module, datasets: Sequence[Dataset], spec: Spec, store: Store, scratch: Path
) -> Path:
    """The batch axis is free, and so is any along which an input's samples differ."""
    if not datasets:
        raise BadData(
            "A torch module needs samples, since they show the shapes of its inputs.",
            "Give some, or export it first with quantbench.export_module.",
        )
    traced = _in_float32_on_the_cpu(module)
    signature = signature_of(traced)
    rows = [row for each in datasets for row in _rows(module, signature, each, spec, store)]
    axes, examples = _free_axes(rows, datasets), _examples(rows)
    (folder := scratch / type(module).__name__).mkdir()
    try:
        return export_checked(
            by_place(traced, list(rows[0])), examples, folder / "model.onnx", {}, axes
        )
    except BadModel as error:
        first = datasets[0]
        shapes = ", ".join(f"'{name}' {list(each.shape)}" for name, each in examples[0].items())
        remedy = f"{error.remedy} The example, from '{first.name}', was {shapes}."
        if first.summary.kind == "pictures":
            remedy += " The spec's pictures.resize sets their size."
        raise BadModel(f"{type(module).__name__}: {error.cause}", remedy) from error


def stated_by(module: torch.nn.Module, exported: ModelSummary) -> ModelSummary:
    """With what the module knows, and its ONNX file does not."""
    facts = facts_of_module(module)
    if pictures := facts.get("pictures"):
        shapes = [(each.shape or ())[1:] for each in exported.inputs]
        if shapes != [(len(pictures.mean), *pictures.crop)]:  # it is fed otherwise
            facts["pictures"] = pictures.model_copy(update={"resize": None, "crop": None})
        if shapes[0][:1] != (len(pictures.mean),):
            del facts["pictures"]
    if len(facts.get("classes", ())) != exported.class_count:  # its head was replaced
        facts.pop("classes", None)
    return exported.model_copy(update=facts)


def _rows(
    module: torch.nn.Module, signature: Signature, data: Dataset, spec: Spec, store: Store
) -> list[Tensors]:
    """A few samples, by the names of the module's inputs."""
    plan, count = _plan(module, signature, data, spec), data.summary.samples
    arrays = _arrays_for(signature, plan, data.name)
    source = Source(store.path(data.manifest.files[data.manifest.entry]), _taking([]), plan)
    chosen = np.arange(count) < _ROWS_OF_ONE_SIZE
    if any(None in (each.shape or ()) for each in data.summary.arrays):
        chosen[:: max(count // _ROWS_OF_MANY_SIZES, 1)] = True
    found = source.rows(list(arrays.values()), chosen)
    return [{name: np.asarray(row.arrays[own]) for name, own in arrays.items()} for row in found]


def _plan(module: torch.nn.Module, signature: Signature, data: Dataset, spec: Spec) -> DatasetPlan:
    """How the samples would be read for a model that states no size."""
    summary = data.summary
    if summary.kind == "pictures":
        convolutions = (x for x in module.modules() if isinstance(x, torch.nn.Conv2d))
        is_grey = next((each.in_channels == 1 for each in convolutions), False)
        model = _taking(signature.required[:1], (None, 1 if is_grey else 3, None, None))
        stated = facts_of_module(module).get("pictures")
        if stated and len(stated.mean) == (1 if is_grey else 3):
            model = model.model_copy(update={"pictures": stated})
        return DatasetPlan(summary, pictures=picture_plan(model, spec.pictures))
    if summary.kind == "table":
        model = _taking(signature.required, (None, None))
        return DatasetPlan(
            summary, table=table_plan(model, summary.columns, spec.table, insist=True)
        )
    if summary.kind not in ("arrays", "files"):
        raise BadData(
            f"'{data.name}' holds {summary.kind}, and a torch module does not say how to read it.",
            "Give the tensors that the module takes, such as in a DataLoader.",
        )
    return DatasetPlan(summary)


def _taking(names: Sequence[str], shape: tuple[int | None, ...] = ()) -> ModelSummary:
    inputs = tuple(TensorInfo(name=name, dtype="float32", shape=shape) for name in names)
    return ModelSummary(
        inputs=inputs, outputs=(), opset=0, operators={}, parameters=0, size_bytes=0
    )


def _arrays_for(signature: Signature, plan: DatasetPlan, of: str) -> dict[str, str]:
    """The array that feeds each parameter."""
    names = [each.name for each in (plan.pictures or plan.table or plan.data).arrays]
    inputs = [name for name in names if name not in (LABELS, *named_like_labels(names)[:1])]
    others = {name: name for name in inputs if signature.takes_any}
    if set(signature.required) <= set(names):
        return {name: name for name in signature.names if name in names} | others
    if len(inputs) == len(signature.required) == 1 and not signature.has_only_keys:
        return {signature.required[0]: inputs[0]}
    if not signature.has_only_keys:
        raise BadData(
            f"The module takes {listed(signature.required)}, but '{of}' has {listed(names)}.",
            "Name the arrays as forward names its parameters, and the labels 'labels'.",
        )
    return others


def _examples(rows: Sequence[Tensors]) -> list[Inputs]:
    """Two of the largest samples, to trace. Then more of them, and the smallest along each axis."""
    finite = [row for row in rows if all(np.isfinite(x).all() for x in row.values())] or rows
    shapes = [[each.shape for each in row.values()] for row in finite]
    flat = np.array([list(chain.from_iterable(each)) for each in shapes])
    largest = max(range(len(finite)), key=lambda x: sum(y.size for y in finite[x].values()))
    alike = [row for row, own in zip(finite, shapes, strict=True) if own == shapes[largest]]
    others = dict.fromkeys([*flat.argmin(axis=0), *flat.argmax(axis=0)])
    batches = [
        [alike[0], alike[-1]],
        [alike[-1], alike[len(alike) // 2], alike[0], alike[0]],
        *([finite[x]] * 2 for x in others if shapes[x] != shapes[largest]),
    ]
    return [{name: _tensor([x[name] for x in each]) for name in each[0]} for each in batches]


def _tensor(rows: list[Any]) -> torch.Tensor:
    tensor = torch.from_numpy(np.stack(rows))
    return tensor.float() if tensor.is_floating_point() else tensor


def _free_axes(rows: Sequence[Tensors], datasets: Sequence[Dataset]) -> Mapping[str, Axes]:
    """Axes share a name if they have one size in each sample, as tokens and their mask do."""
    if any(row.keys() != rows[0].keys() for row in rows) or any(
        row[name].ndim != first.ndim for row in rows for name, first in rows[0].items()
    ):
        raise BadData(
            "The samples do not all have the same inputs, each with the same number of axes.",
            "Give the data and the calibration samples in one form.",
        )
    ragged = {
        (array.name, axis)
        for array in chain.from_iterable(each.summary.arrays for each in datasets)
        for axis, size in enumerate(array.shape or ())
        if size is None
    }
    names: dict[tuple[int, tuple[int, ...]], str] = {}
    axes: dict[str, dict[int, str]] = {name: {} for name in rows[0]}
    for name, first in rows[0].items():
        for axis in range(1, first.ndim + 1):
            sizes = tuple(row[name].shape[axis - 1] for row in rows)
            if len(set(sizes)) > 1 or (name, axis) in ragged:
                usual = "sequence" if first.ndim < 3 and axis == 1 else f"axis_{axis}"
                own = f"{name}_{usual}" if usual in names.values() else usual
                axes[name][axis] = names.setdefault((axis, sizes), own)
    return axes


def _in_float32_on_the_cpu(module: torch.nn.Module) -> torch.nn.Module:
    """A copy if it is not, so that the user's own stays as it is."""
    tensors = [*module.parameters(), *module.buffers()]
    if any(each.is_meta for each in tensors):
        raise BadModel("The module is on the meta device.", "Load its weights first.")
    if all(x.is_cpu and (x.dtype == torch.float32 or not x.is_floating_point()) for x in tensors):
        return module
    # Copying then finds each tensor's replacement, and takes no more of a GPU's memory.
    moved = {id(each): _moved(each) for each in tensors}
    return copy.deepcopy(module, moved)


def _moved(tensor: torch.Tensor) -> torch.Tensor:
    dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
    values = tensor.detach().to("cpu", dtype, copy=True)
    return torch.nn.Parameter(values, False) if isinstance(tensor, torch.nn.Parameter) else values
