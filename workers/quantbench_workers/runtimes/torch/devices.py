"""What differs between torch's devices. Measuring and fine-tuning both go through this."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from quantbench.errors import Unsupported
from quantbench_workers.devices import cpu
from quantbench_workers.runtimes.base import Options

Forward = Callable[..., tuple[Tensor, ...]]

_CALLS_BEFORE_CAPTURE = 3  # in which libraries choose their kernels, and allocate
_CYCLES_TO_LAUNCH = 2_000_000  # a millisecond, and cuSPARSELt takes half of one to plan a product


class Device:
    """The CPU, and what the others do unless they say otherwise."""

    type = "cpu"
    collectives = "gloo"

    def __init__(self, options: Options, index: str = "") -> None:
        self.options = options
        self.name = f"{self.type}:{index}" if index else self.type  # as torch takes it

    @property
    def wants_graphs(self) -> bool:
        return bool(self.options.get("cuda_graph") or self.options.get("graphs"))

    def end_step(self) -> None:
        """Launch what has only been recorded so far."""

    def synchronize(self) -> None:
        """Return once all work has finished."""

    def seconds_for(self, work: Callable[[], object]) -> float:
        self.synchronize()
        started = time.perf_counter()
        work()
        self.synchronize()
        return time.perf_counter() - started

    def clock_for_a_caller(self) -> Callable[[Callable[[], object]], float]:
        """Like `seconds_for`, but it does not wait for the work of other callers."""
        return self.seconds_for

    def seconds_in_kernels(self, operator: Callable[[], object]) -> float:
        """Without what it takes to launch them, where that can be told apart."""
        return self.seconds_for(operator)

    def compiled(self, module: nn.Module) -> Any:
        is_asked = self.options.get("mode") == "compile"
        return torch.compile(module, dynamic=False) if is_asked else module

    def graphed(self, module: nn.Module, inputs: Sequence[Tensor]) -> Forward:
        """For inference. Each call's outputs are only good until the next."""
        return module

    def graphed_for_training(self, module: nn.Module, inputs: Sequence[Tensor]) -> Any:
        return module

    def adam(self, groups: Iterable[Any], **settings: Any) -> torch.optim.Optimizer:
        return torch.optim.AdamW(groups, fused=True, **settings)

    def clipper(self, parameters: Sequence[Tensor], most: float) -> Callable[[], object]:
        return lambda: nn.utils.clip_grad_norm_(parameters, most)

    def has_integer_kernels(self) -> bool:
        """On any other processor torch._int_mm is a plain loop, far slower than float."""
        return self.type == "cpu" and "avx512_vnni" in cpu.instruction_sets() and _sums_exactly()

    def has_packed_kernels(self) -> bool:
        """oneDNN's, whose weights torch's compiler cannot read."""
        is_eager = self.options.get("mode") != "compile"
        return self.type == "cpu" and is_eager and "avx2" in cpu.instruction_sets()

    def has_fp8_kernels(self) -> bool:
        return False

    def has_sparse_kernels(self) -> bool:
        return False


@cache
def _sums_exactly() -> bool:
    """oneDNN's sums saturate if ONEDNN_MAX_CPU_ISA keeps it from VNNI."""
    largest = torch.full((32, 64), 127, dtype=torch.int8)
    return bool((torch._int_mm(largest, largest.T) == 64 * 127 * 127).all())


class Cuda(Device):
    type = "cuda"
    collectives = "nccl"

    def __init__(self, options: Options, index: str = "") -> None:
        super().__init__(options, index)
        torch.cuda.set_device(int(index or 0))  # the one that `type` alone then means
        if "tf32" in options:  # by default it is on for convolutions, and off for matrices
            torch.backends.cuda.matmul.allow_tf32 = options["tf32"]
            torch.backends.cudnn.allow_tf32 = options["tf32"]

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def clock_for_a_caller(self) -> Callable[[Callable[[], object]], float]:
        own = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        own.wait_stream(torch.cuda.current_stream())  # which copied the inputs

        def seconds_for(work: Callable[[], object]) -> float:
            with torch.cuda.stream(own):
                return _between_events(work)

        return seconds_for

    def seconds_in_kernels(self, operator: Callable[[], object]) -> float:
        """The GPU is kept busy while the host launches, so the events enclose only the kernels."""
        torch.cuda._sleep(_CYCLES_TO_LAUNCH)  # type: ignore[no-untyped-call]
        return _between_events(operator)

    def graphed(self, module: nn.Module, inputs: Sequence[Tensor]) -> Forward:
        return _CudaGraph(module, inputs) if self.wants_graphs else module

    def graphed_for_training(self, module: nn.Module, inputs: Sequence[Tensor]) -> Any:
        if not self.wants_graphs:
            return module
        return torch.cuda.make_graphed_callables(module, tuple(inputs), allow_unused_input=True)

    def has_integer_kernels(self) -> bool:
        return True

    def has_fp8_kernels(self) -> bool:
        return _is_nvidia_since(8, 9)

    def has_sparse_kernels(self) -> bool:
        is_able = torch.backends.cusparselt.is_available() and _is_nvidia_since(8, 0)
        return is_able and self.options.get("sparsity") == "enable"


class _CudaGraph:
    def __init__(self, module: nn.Module, inputs: Sequence[Tensor]) -> None:
        # A graph holds only addresses. Without the module, its constants would be freed.
        self._module, self._inputs = module, inputs
        aside = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        aside.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(aside):
            for _ in range(_CALLS_BEFORE_CAPTURE):
                module(*inputs)
        torch.cuda.current_stream().wait_stream(aside)
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            self._outputs: tuple[Tensor, ...] = module(*inputs)

    def __call__(self, *given: Tensor) -> tuple[Tensor, ...]:
        for own, other in zip(self._inputs, given, strict=True):
            if own is not other:
                own.copy_(other)
        self._graph.replay()
        return self._outputs


def _is_nvidia_since(*capability: int) -> bool:
    """AMD's cards have such numbers too, but other formats and libraries."""
    return not torch.version.hip and torch.cuda.get_device_capability() >= capability


def _between_events(work: Callable[[], object]) -> float:
    """On the current stream, which is all that it waits for."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
    start.record()
    work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3


class Hpu(Device):
    type = "hpu"
    collectives = "hccl"

    def __init__(self, options: Options, index: str = "") -> None:
        import habana_frameworks.torch.core as core
        import habana_frameworks.torch.distributed.hccl  # noqa: F401 - it registers the backend
        from habana_frameworks.torch import hpu

        super().__init__(options, index)
        self._core, self._hpu = core, hpu
        # set_device leaves its choice in this variable, and ignores its argument if that is set.
        os.environ.pop("HLS_MODULE_ID", None)  # a rank inherits the first one's
        hpu.set_device(int(index or 0))  # or it takes any free card, whichever are visible

    def end_step(self) -> None:
        if self.options["mode"] == "lazy":
            self._core.mark_step()

    def synchronize(self) -> None:
        self.end_step()  # which does not wait
        self._hpu.synchronize()

    def compiled(self, module: nn.Module) -> Any:
        is_asked = self.options["mode"] == "compile"
        return torch.compile(module, backend="hpu_backend", dynamic=False) if is_asked else module

    def graphed(self, module: nn.Module, inputs: Sequence[Tensor]) -> Forward:
        graphed: Forward = self._hpu.wrap_in_hpu_graph(module) if self.wants_graphs else module
        return graphed

    def graphed_for_training(self, module: nn.Module, inputs: Sequence[Tensor]) -> Any:
        if not self.wants_graphs:
            return module
        cached = _TakingOneTuple(module)  # the cacher refuses a forward with *inputs
        self._hpu.ModuleCacher()(model=cached, inplace=True, allow_unused_input=True)
        return _TakingSeveral(cached)

    def adam(self, groups: Iterable[Any], **settings: Any) -> torch.optim.Optimizer:
        if not self.options["fused_adam"]:
            return torch.optim.AdamW(groups, **settings)
        from habana_frameworks.torch.hpex.optimizers import FusedAdamW

        optimizer: torch.optim.Optimizer = FusedAdamW(groups, **settings)
        return optimizer

    def clipper(self, parameters: Sequence[Tensor], most: float) -> Callable[[], object]:
        if not self.options["fused_clip_norm"]:
            return super().clipper(parameters, most)
        from habana_frameworks.torch.hpex.normalization import FusedClipNorm

        fused = FusedClipNorm(parameters, most)
        return lambda: fused.clip_norm(parameters)


class _TakingOneTuple(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, inputs: tuple[Tensor, ...]) -> Any:
        return self.inner(*inputs)


class _TakingSeveral(_TakingOneTuple):
    def forward(self, *inputs: Any) -> Any:
        return self.inner(inputs)


def open_device(name: str, options: Options) -> Device:
    """`name` is cpu, cuda or hpu, perhaps with :N."""
    kind, _, index = name.partition(":")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise Unsupported(
            f"torch {torch.__version__} finds no device '{name}'.",
            "Install a build of torch for your GPU, or ask for the CPU.",
        )
    try:
        return {"cpu": Device, "cuda": Cuda, "hpu": Hpu}[kind](options, index)
    except ImportError as error:
        raise Unsupported(
            f"torch finds no device '{name}': {error}.",
            "Install Intel's Gaudi software, or ask for the CPU.",
        ) from error
