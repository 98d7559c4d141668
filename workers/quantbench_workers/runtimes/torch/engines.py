"""Open the engine that suits a workload, and put torch's failures into our own words."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

import torch
from pydantic import JsonValue

from quantbench.schema.result import WorkloadName
from quantbench_workers.arrays import Tensors
from quantbench_workers.runtimes.base import Engine, Setup, Staged
from quantbench_workers.runtimes.torch.decoder import TorchDecoder
from quantbench_workers.runtimes.torch.devices import Device, open_device
from quantbench_workers.runtimes.torch.failures import in_our_words
from quantbench_workers.runtimes.torch.generation import GenerationEngine
from quantbench_workers.runtimes.torch.inference import InferenceEngine
from quantbench_workers.runtimes.torch.training import TrainingEngine

_ENGINES: dict[WorkloadName, Callable[[Path, Device, Setup, ExitStack], Engine]] = {
    "inference": InferenceEngine,
    "training": TrainingEngine,
    "generation": GenerationEngine,
}


def device_for(device_type: str, setup: Setup) -> Device:
    """With torch's own settings, which the timing and the profile must share."""
    torch.set_num_threads(setup.threads)
    torch.backends.cudnn.benchmark = setup.shapes.are_fixed
    return open_device(device_type, setup.options)


def open_engine(device_type: str, model: Path, setup: Setup, closing: ExitStack) -> Engine:
    with in_our_words({}):
        device = device_for(device_type, setup)
        if setup.workload.language:
            return TorchDecoder(model, device, setup)
        return _Guarded(_ENGINES[setup.workload.name](model, device, setup, closing))


class _Guarded(Engine):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def run(self, feeds: Tensors) -> Tensors:
        with in_our_words(feeds):
            return self._engine.run(feeds)

    def stage(self, batches: Sequence[Tensors]) -> Staged:
        with in_our_words(batches[0]):
            staged = self._engine.stage(batches)

        def seconds() -> float:
            with in_our_words(batches[0]):
                return staged.seconds()

        return staged._replace(seconds=seconds)

    def observed(self) -> dict[str, JsonValue]:
        return self._engine.observed()
