"""A training step: forward, backward, clipping and AdamW, on one device or shared by several."""

import os
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import torch
from pydantic import JsonValue
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from quantbench.errors import Unsupported
from quantbench_workers.arrays import Tensors
from quantbench_workers.process.child import Child
from quantbench_workers.runtimes.base import Setup, Shapes, Staged
from quantbench_workers.runtimes.torch.devices import Device, open_device
from quantbench_workers.runtimes.torch.inference import InferenceEngine
from quantbench_workers.runtimes.torch.networks import Network, open_network
from quantbench_workers.runtimes.torch.onnx_module.calls import to_torch

_LEARNING_RATE = 1e-6  # so that thousands of steps leave the numbers, and so the speed, as they are
_LARGEST_GRADIENT_NORM = 1.0
_LONGEST_WAIT = timedelta(minutes=30)  # for a rank that is still compiling


class TrainingEngine(InferenceEngine):
    """`run` is the forward pass alone, which shows what the precision does to the outputs."""

    def __init__(self, model: Path, device: Device, setup: Setup, closing: ExitStack) -> None:
        eager = replace(setup, shapes=Shapes({}, setup.shapes.most))
        super().__init__(model, device, eager, closing)
        self._model, self._closing = model, closing
        self._trained = 0

    def stage(self, batches: Sequence[Tensors]) -> Staged:
        shares = _shared_out(batches[0], self._setup.options["devices"])
        leader = Rank(self._network, self._device, self._setup)
        followers = [self._follower(number) for number in range(1, len(shares))]
        together = _Together(followers, self._closing)
        meeting = None
        if followers:
            meeting = Path(self._closing.enter_context(tempfile.TemporaryDirectory()), "meeting")
            self._closing.callback(_leave)
        together.call(leader, Rank.join, shares, meeting)
        self._trained = leader.trained
        return Staged(lambda: self._device.seconds_for(lambda: together.call(leader, Rank.step)))

    def observed(self) -> dict[str, JsonValue]:
        return super().observed() | {"trained_parameters": self._trained}

    def _follower(self, number: int) -> Child:
        child = self._closing.enter_context(Child())
        child.host(_open_rank, self._device.type, self._model, self._setup, number)
        return child


class Rank:
    """One device's part in a step."""

    def __init__(self, network: Network, device: Device, setup: Setup, number: int = 0) -> None:
        self._network, self._device, self._setup, self._number = network, device, setup, number
        self.trained = sum(each.numel() for each in network.parameters() if each.requires_grad)
        if not self.trained:
            raise Unsupported("It has no float32 weights to train.", "Bring the float model.")

    def join(self, shares: list[Tensors], meeting: Path | None) -> None:
        device, own = self._device, shares[self._number]
        if device.type == "cpu":
            torch.set_num_threads(max(self._setup.threads // len(shares), 1))
        self._inputs = [to_torch(own[name]).to(device.type) for name in self._network.input_names]
        module = self._network.for_one_shape(self._inputs).train()
        _loss(module(*self._inputs)).backward()  # type: ignore[no-untyped-call]
        for parameter in module.parameters():  # the other ranks would wait for an unused one
            parameter.requires_grad_(parameter.grad is not None)
        module.zero_grad()
        parameters = [each for each in module.parameters() if each.requires_grad]
        self._module = device.graphed_for_training(device.compiled(module), self._inputs)
        if meeting:
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # all ranks are on this host
            distributed.init_process_group(
                device.collectives,
                init_method=meeting.as_uri(),
                rank=self._number,
                world_size=len(shares),
                timeout=_LONGEST_WAIT,
            )
            self._module = DistributedDataParallel(self._module)
        self._optimizer = device.adam(parameters, lr=_LEARNING_RATE, weight_decay=0.01)
        self._clip = device.clipper(parameters, _LARGEST_GRADIENT_NORM)
        # Without it, fp16's small gradients become zero. It is part of what fp16 costs.
        self._scaler = torch.amp.GradScaler(device.type, enabled=self._setup.precision == "fp16")

    def step(self) -> None:
        keeps_gradients = self._device.type == "hpu" and self._device.wants_graphs  # as buffers
        self._optimizer.zero_grad(set_to_none=not keeps_gradients)
        torch.autograd.backward(self._scaler.scale(_loss(self._module(*self._inputs))))
        self._device.end_step()
        self._scaler.unscale_(self._optimizer)
        self._clip()
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._device.synchronize()


class _Together:
    """Has every rank do the same at once. They meet inside torch's collectives."""

    def __init__(self, followers: Sequence[Child], closing: ExitStack) -> None:
        self._followers = followers
        self._threads = ThreadPoolExecutor(max(len(followers), 1))
        closing.callback(self._threads.shutdown, wait=False)

    def call(self, leader: Rank, method: Callable[..., None], *arguments: object) -> None:
        others = [self._threads.submit(x.call_hosted, method, *arguments) for x in self._followers]
        for other, child in zip(others, self._followers, strict=True):
            # One that fails is ended, so that the leader does not wait for it in vain.
            other.add_done_callback(lambda done, own=child: done.exception() and own.close())  # type: ignore[misc]
        try:
            method(leader, *arguments)
        except RuntimeError:
            if failure := next((x.exception() for x in others if x.done() and x.exception()), None):
                raise failure from None  # the cause, of which the leader saw only the effect
            raise
        for other in others:
            other.result()


def _open_rank(device_type: str, model: Path, setup: Setup, number: int) -> Rank:
    device = open_device(f"{device_type}:{number}", setup.options)
    return Rank(open_network(model, device, setup), device, setup, number)


def _leave() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()


def _shared_out(feeds: Tensors, devices: int) -> list[Tensors]:
    if devices == 1:
        return [feeds]
    if any(not array.ndim or len(array) % devices for array in feeds.values()):
        raise Unsupported(
            f"Its batch cannot be shared out evenly over {devices} devices.",
            f"Use batch sizes that are multiples of {devices}.",
        )
    return [{x: np.split(array, devices)[n] for x, array in feeds.items()} for n in range(devices)]


def _loss(outputs: Sequence[torch.Tensor]) -> torch.Tensor:
    """Any loss costs about the same, and this one needs no labels."""
    terms = [each.float().square().mean() for each in outputs if each.requires_grad]
    if not terms:
        raise Unsupported("No gradient reaches its outputs.", "Bring a model that gives scores.")
    return torch.stack(terms).sum()
