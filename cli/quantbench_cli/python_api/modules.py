"""Export a torch module, with the first of its samples as the example."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch

from quantbench.client.torch_export import export_module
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
from quantbench_workers.arrays import Array
from quantbench_workers.data.sources import Source

_SAMPLES_TO_CHOOSE_FROM = 16
_FOR_TRAINING = (LABELS, "label", "target", "targets")


class _ByKeyword(torch.nn.Module):
    """The exporter passes inputs by their places."""

    def __init__(self, model: torch.nn.Module, names: Sequence[str]) -> None:
        super().__init__()
        self.model, self._names = model, names

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.model(**dict(zip(self._names, tensors, strict=True)))


def signature_of(module: torch.nn.Module) -> Signature:
    """An optional parameter can be an input only if it defaults to None."""
    if schema := getattr(module.forward, "schema", None):  # TorchScript
        return Signature([x.name for x in schema.arguments[1:] if not x.has_default_value()])
    parameters = inspect.signature(module.forward).parameters.values()
    named = [x for x in parameters if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
    required = [x.name for x in named if x.default is x.empty]
    optional = [x.name for x in named if x.default is None and x.name not in _FOR_TRAINING]
    if not required:  # as in transformers
        required, optional = optional[:1] or ["input"], optional[1:]
    return Signature(required, optional)


def export_on(
    module: torch.nn.Module, datasets: Sequence[Dataset], spec: Spec, store: Store, scratch: Path
) -> Path:
    """The batch axis is free, and so is any along which the samples differ."""
    if not datasets:
        raise BadData(
            "A torch module needs samples, since they show the shapes of its inputs.",
            "Give some, or export it first with quantbench.export_module.",
        )
    signature, first = signature_of(module), datasets[0]
    plan = _plan(module, signature, first, spec)
    arrays = _arrays_for(signature, plan)
    source = Source(store.path(first.manifest.files[first.manifest.entry]), _taking([]), plan)
    chosen = np.ones(min(first.summary.samples, _SAMPLES_TO_CHOOSE_FROM), bool)
    rows = [row.arrays for row in source.rows(list(arrays.values()), chosen)]
    example = _example(rows, list(arrays.values()))
    traced = _in_float32_on_the_cpu(module)
    if _needs_keywords(module, list(arrays)):
        traced = _ByKeyword(traced, list(arrays))
    (folder := scratch / type(module).__name__).mkdir()
    try:
        return export_module(
            traced, example, folder / "model.onnx", free_axes=_free_axes(datasets, example)
        )
    except BadModel as error:
        shapes = ", ".join(f"'{name}' {list(each.shape)}" for name, each in example.items())
        resize = " The spec's pictures.resize sets their size." if plan.pictures else ""
        remedy = f"{error.remedy} The example, from '{first.name}', was {shapes}.{resize}"
        raise BadModel(f"{type(module).__name__}: {error.cause}", remedy) from error


def _plan(module: torch.nn.Module, signature: Signature, data: Dataset, spec: Spec) -> DatasetPlan:
    """How the samples would be read for a model that states no size."""
    summary = data.summary
    if summary.kind == "pictures":
        convolutions = (x for x in module.modules() if isinstance(x, torch.nn.Conv2d))
        is_grey = next((each.in_channels == 1 for each in convolutions), False)
        model = _taking(signature.required[:1], (None, 1 if is_grey else 3, None, None))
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


def _arrays_for(signature: Signature, plan: DatasetPlan) -> dict[str, str]:
    """The array that feeds each parameter."""
    names = [each.name for each in (plan.pictures or plan.table or plan.data).arrays]
    if set(signature.required) <= set(names):
        return {name: name for name in signature.names if name in names}
    inputs = [name for name in names if name not in (LABELS, *named_like_labels(names)[:1])]
    if not len(inputs) == len(signature.required) == 1:
        raise BadData(
            f"The module takes {listed(signature.required)}, but the data has {listed(names)}.",
            "Name the arrays as forward names its parameters, and the labels 'labels'.",
        )
    return {signature.required[0]: inputs[0]}


def _example(rows: Sequence[Mapping[str, Array]], names: list[str]) -> dict[str, torch.Tensor]:
    """Two samples of the largest size, since the export is checked on half of that too."""
    finite = [x for x in rows if all(np.isfinite(x[name]).all() for name in names)] or rows
    shapes = [[np.shape(row[name]) for name in names] for row in finite]
    largest = [row for row, own in zip(finite, shapes, strict=True) if own == max(shapes)]
    pairs = {x: torch.from_numpy(np.stack([largest[0][x], largest[-1][x]])) for x in names}
    return {name: x.float() if x.is_floating_point() else x for name, x in pairs.items()}


def _free_axes(datasets: Sequence[Dataset], example: Mapping[str, torch.Tensor]) -> dict[int, str]:
    return {
        axis: "sequence" if example[array.name].ndim < 4 and axis == 1 else f"axis_{axis}"
        for array in chain.from_iterable(each.summary.arrays for each in datasets)
        if array.name in example
        for axis, sizes in enumerate(
            zip(array.shape or (), example[array.name].shape, strict=False)
        )
        if axis and sizes[0] != sizes[1]
    }


def _needs_keywords(module: torch.nn.Module, names: list[str]) -> bool:
    if isinstance(module, torch.jit.ScriptModule):
        return False
    parameters = inspect.signature(module.forward).parameters
    places = [name for name, each in parameters.items() if each.kind != each.KEYWORD_ONLY]
    return set(names) <= parameters.keys() and names != places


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
