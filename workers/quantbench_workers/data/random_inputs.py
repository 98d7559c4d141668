"""Stand-in samples for a run without data. They time a model, and say nothing of its accuracy."""

from pathlib import Path

import numpy as np

from quantbench.errors import BadData
from quantbench.inputs.axes import named_batch_axis
from quantbench.inputs.plan import DatasetPlan
from quantbench.inputs.task import infer_task
from quantbench.schema.assets import Axis, DataSummary, ModelSummary, TensorInfo
from quantbench_workers.arrays import Array
from quantbench_workers.data.samples import Samples
from quantbench_workers.data.sources import Source

_FREE_IMAGE_SIDE = 224
_FREE_LENGTH = 64


def random_samples(model: ModelSummary, count: int, seed: int, path: Path) -> Samples:
    rng = np.random.default_rng(seed)
    first_axes = {each.shape[0] if each.shape else "none" for each in model.inputs}
    # Inputs without a common batch axis are made whole, one for each sample.
    whole = "none" in first_axes or len({a for a in first_axes if isinstance(a, int)}) > 1
    whole |= any(named_batch_axis(each.shape) for each in model.inputs)
    arrays = {each.name: _draw(each, count, whole, rng) for each in model.inputs}
    np.savez(path, allow_pickle=False, **arrays)
    described = (
        TensorInfo(name=each.name, dtype=each.dtype, shape=arrays[each.name].shape)
        for each in model.inputs
    )
    summary = DataSummary(samples=count, arrays=tuple(described), size_bytes=path.stat().st_size)
    plan = DatasetPlan(summary, task_spec=infer_task(model, summary))
    return Samples.all_of(Source(path, model, plan))


def _draw(wanted: TensorInfo, count: int, whole: bool, rng: np.random.Generator) -> Array:
    if wanted.shape is None or wanted.dtype == "str":
        raise BadData(
            f"Random values cannot stand in for the input '{wanted.name}'.", "Bring real samples."
        )
    batch, rank = named_batch_axis(wanted.shape) or 0, len(wanted.shape)
    sizes = [_size(axis, index == batch, rank) for index, axis in enumerate(wanted.shape)]
    shape = (count, *(sizes if whole else sizes[1:]))
    if "float" in wanted.dtype:
        return rng.standard_normal(shape, np.float32)
    if "mask" in wanted.name.lower():
        return np.ones(shape, wanted.dtype)
    # 0 and 1 are valid in any table that integers may index.
    return rng.integers(0, 256 if wanted.dtype == "uint8" else 2, shape).astype(wanted.dtype)


def _size(axis: Axis, is_batch: bool, rank: int) -> int:
    if isinstance(axis, int):
        return axis
    if is_batch:
        return 1
    return _FREE_IMAGE_SIDE if rank == 4 else _FREE_LENGTH
