"""Copy a fixed-batch file so that it takes any size, and prove the copy against the original."""

from itertools import cycle, islice
from pathlib import Path

import numpy as np

from quantbench.errors import Unsupported
from quantbench.schema.evidence import FixedBatch
from quantbench.schema.result import EXACT_DB
from quantbench_workers.arrays import Tensors
from quantbench_workers.compress.export.files import ENTRY
from quantbench_workers.data.samples import Samples
from quantbench_workers.devices.cpu import usable_cores
from quantbench_workers.graph.io import load_model, save_model
from quantbench_workers.graph.passes.free_batch import GUESSES, free_batch
from quantbench_workers.graph.passes.prepare import flatten_and_name
from quantbench_workers.metrics.sqnr import OutputNoise
from quantbench_workers.runtimes.onnxruntime.session import Session
from quantbench_workers.workspace import Workspace

_SAME_DB = 60.0
# Roundings flip with the order of a sum, and dynamic ranges depend on the whole batch.
_SAME_DB_IF_ROUNDED = 15.0
_CALLS_JOINED = 3


def copy_for_any_batch(
    path: Path, samples: Samples, workspace: Workspace, *, rounded: bool
) -> FixedBatch:
    size = samples.binding.natural_batch
    calls = list(islice(cycle(samples.for_timing(size, most=_CALLS_JOINED)), _CALLS_JOINED))
    if not _all_have_rows(calls[0], size):
        return FixedBatch(size=size, obstacle="its inputs do not all start with the batch axis")
    original = Session(path, usable_cores(), {})
    outputs = [original.run(feeds) for feeds in calls]
    if not _all_have_rows(outputs[0], size):
        return FixedBatch(size=size, obstacle="its outputs do not have one row for each sample")
    obstacle = None
    for guess in GUESSES:
        model, folder = load_model(path), workspace.new_folder()
        flatten_and_name(model)
        rewritten = free_batch(model, size, guess)
        save_model(model, folder / ENTRY, f"{folder.name}.weights")
        try:
            got = Session(folder / ENTRY, usable_cores(), {}).run(_joined(calls))
        except Unsupported as error:
            obstacle = obstacle or f"a rewritten copy failed: {error.cause.rstrip('.')}"
            continue
        closeness = _closeness(_joined(outputs), got, floats_only=rounded)
        if closeness >= (_SAME_DB_IF_ROUNDED if rounded else _SAME_DB):
            copy = workspace.store.add_all(ENTRY, {file.name: file for file in folder.iterdir()})
            return FixedBatch(
                size=size, copy_file=copy, rewritten=tuple(rewritten), sqnr_db=closeness
            )
        obstacle = obstacle or "a rewritten copy gave other outputs than the original"
    return FixedBatch(size=size, obstacle=obstacle)


def _all_have_rows(tensors: Tensors, count: int) -> bool:
    return all(array.ndim and len(array) == count for array in tensors.values())


def _joined(calls: list[Tensors]) -> Tensors:
    return {name: np.concatenate([call[name] for call in calls]) for name in calls[0]}


def _closeness(wanted: Tensors, got: Tensors, *, floats_only: bool) -> float:
    """The SQNR of the worst output."""
    figures = [EXACT_DB]
    for name, array in wanted.items():
        if array.shape != got[name].shape:
            return -EXACT_DB
        if array.dtype.kind == "f":
            noise = OutputNoise(by_channel=False)
            noise.add(array, got[name])
            figures.append(noise.sqnr_db)
        elif not floats_only and not np.array_equal(array, got[name]):
            return -EXACT_DB
    return min(figures)
