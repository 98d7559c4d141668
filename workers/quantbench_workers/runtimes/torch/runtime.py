"""The `torch-cpu`, `torch-cuda` and `torch-hpu` runtimes."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from quantbench.errors import Unsupported
from quantbench.extras import how_to_add
from quantbench.schema.kernels import Executed
from quantbench.schema.workloads import Workload
from quantbench_workers.arrays import Tensors
from quantbench_workers.devices import cpu
from quantbench_workers.runtimes import forms
from quantbench_workers.runtimes.accelerated import Accelerated
from quantbench_workers.runtimes.base import (
    Available,
    Engine,
    Options,
    Runtime,
    Setup,
    Unavailable,
)

_OF_PIPELINES = "diffusers.pipelines.pipeline_utils", "diffusers.loaders.lora_pipeline"
_OPERATOR_LISTS = {
    "bf16": "PT_HPU_AUTOCAST_LOWER_PRECISION_OPS_LIST",
    "fp32": "PT_HPU_AUTOCAST_FP32_OPS_LIST",
}


class _Torch(Runtime):
    library = "torch"
    fixes_shapes = True
    device_type: str

    def environment(self, options: Options, scratch: Path) -> dict[str, str]:
        # Otherwise a pool of compilers starts up beside the first rounds.
        return {"TORCHINDUCTOR_COMPILE_THREADS": "1", "HF_HUB_OFFLINE": "1"}

    @contextmanager
    def load(self, model: Path, setup: Setup) -> Iterator[Engine]:
        from quantbench_workers.runtimes.torch.engines import open_engine

        with ExitStack() as closing:
            yield open_engine(self.device_type, model, setup, closing)

    def has_profiler(self, setup: Setup) -> bool:
        """Compiled and lazy graphs do not run operator by operator."""
        return setup.workload.runs_graph and setup.options["mode"] == "eager"

    def profile(self, model: Path, setup: Setup, feeds: Tensors) -> list[Executed]:
        from quantbench_workers.runtimes.torch.profile import profile_network

        return profile_network(self.device_type, model, setup, feeds)


class TorchCpu(_Torch):
    device_type, form = "cpu", forms.TORCH_CPU

    def slow_imports(self, workload: Workload) -> tuple[str, ...]:
        # Tracing a graph, transformers and diffusers all load torch's compiler.
        always = "quantbench_workers.runtimes.torch.engines", "torch._dynamo"
        return (*always, *_OF_PIPELINES) if workload.makes_images else always

    def probe(self) -> Available | Unavailable:
        """Without importing it, which would cost every worker seconds at its start."""
        if not find_spec("torch"):
            return Unavailable(reason=f"torch is not installed. {how_to_add('torch')}")
        environment, has_kernels = cpu.environment(), "avx2" in cpu.instruction_sets()
        overflows = has_kernels and not environment["int8_instructions"]
        return Available(
            device=cpu.processor_name(),
            version=version("torch"),
            form=forms.TORCH_CPU_WITHOUT_VNNI if overflows else self.form,
            options={},
            environment=environment | {"int8_kernels": has_kernels, "torch": version("torch")},
        )


class TorchCuda(_Torch, Accelerated):
    name, device_type, form = "torch-cuda", "cuda", forms.TORCH
    install = (
        f"It needs a build of torch for CUDA, or pytorch.org's for ROCm. {how_to_add('torch')}"
    )
    sparse_kernels = fp8_kernels = True

    def start(self) -> dict[str, str]:
        import torch

        if not torch.cuda.is_available():
            raise Unsupported(f"torch {torch.__version__} cannot use the GPU.", self.install)
        return {"torch": torch.__version__, "cuda": str(torch.version.cuda or torch.version.hip)}


class TorchHpu(_Torch, Accelerated):
    name, device_type, form = "torch-hpu", "hpu", forms.TORCH
    library = "habana_frameworks.torch.core"
    install = "It needs Intel's Gaudi software, and an environment from requirements/gaudi.txt."
    int8_kernels, shares_device = False, False

    def start(self) -> dict[str, str]:
        import torch
        from habana_frameworks.torch import hpu

        if not hpu.is_available():
            raise Unsupported(f"torch {torch.__version__} cannot use the GPU.", self.install)
        return {"torch": torch.__version__}

    def environment(self, options: Options, scratch: Path) -> dict[str, str]:
        # Always set: Intel's default is eager, and optimum-habana's is lazy.
        variables = {"PT_HPU_LAZY_MODE": str(int(options["mode"] == "lazy"))}
        # Only above 1 does a process leave some of the card's memory for the collectives.
        variables["WORLD_SIZE"] = str(options["devices"])
        for precision, variable in _OPERATOR_LISTS.items():
            # Files of our own: optimum-habana's have one fixed path for all processes.
            if operators := options["operators"][precision]:
                path = scratch / f"{precision}-operators.txt"
                path.write_text("".join(name + os.linesep for name in operators))
                variables[variable] = str(path)
        return super().environment(options, scratch) | variables
