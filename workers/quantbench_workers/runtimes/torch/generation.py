"""A diffusers pipeline that makes images from prompts."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import JsonValue

from quantbench.errors import Unsupported
from quantbench.extras import needing
from quantbench.schema.options.preprocessing import Generation
from quantbench_workers.arrays import Tensors
from quantbench_workers.models.pipelines import IMAGES, PROMPT, SEED, class_of
from quantbench_workers.runtimes.base import Engine, Setup, Staged
from quantbench_workers.runtimes.torch.devices import Device
from quantbench_workers.runtimes.torch.networks import HALVES, autocast

_SCHEDULERS = {
    "ddim": "DDIMScheduler",
    "dpm-solver": "DPMSolverMultistepScheduler",
    "euler": "EulerDiscreteScheduler",
    "euler-ancestral": "EulerAncestralDiscreteScheduler",
    "pndm": "PNDMScheduler",
}
_DENOISERS = ("unet", "transformer")


class GenerationEngine(Engine):
    def __init__(self, index: Path, device: Device, setup: Setup, closing: ExitStack) -> None:
        self._device, self._asked = device, setup.workload.prompts or Generation()
        self._autocasts = setup.options["autocast"] and setup.precision in HALVES
        self._precision = setup.precision
        settings = {
            "torch_dtype": HALVES.get("" if self._autocasts else setup.precision, torch.float32),
            "use_safetensors": True,
            "local_files_only": True,
        }
        library = _library(device)
        if device.type == "hpu":
            settings |= self._for_gaudi()
        kind = _class_in(library, class_of(index), device)
        self._pipeline = kind.from_pretrained(index.parent, **settings)
        own = self._pipeline.scheduler
        wanted = _SCHEDULERS.get(self._asked.scheduler or "", type(own).__name__)
        self._pipeline.scheduler = _class_in(library, wanted, device).from_config(own.config)
        self._pipeline.set_progress_bar_config(disable=True)
        self._pipeline.to(device.type)
        for name in _DENOISERS:
            if denoiser := getattr(self._pipeline, name, None):
                setattr(self._pipeline, name, device.compiled(denoiser))

    def run(self, feeds: Tensors) -> Tensors:
        images = np.asarray(self._generate(feeds), np.float32)
        return {IMAGES: images.reshape(-1, *images.shape[-3:])}

    def stage(self, batches: Sequence[Tensors]) -> Staged:
        return Staged(lambda: self._device.seconds_for(lambda: self._generate(batches[0])))

    def observed(self) -> dict[str, JsonValue]:
        parts = {"pipeline": self._pipeline, "scheduler": self._pipeline.scheduler}
        return {name: type(part).__name__ for name, part in parts.items()}

    def _generate(self, feeds: Tensors) -> Any:
        asked, is_gaudi = self._asked, self._device.type == "hpu"
        settings = {
            "height": asked.height,
            "width": asked.width,
            "guidance_scale": asked.guidance,
            "batch_size": len(feeds[PROMPT]) if is_gaudi else None,  # or it makes one at a time
        }
        # On the host, whose noise is the same whatever the device. Gaudi's pipelines autocast.
        generators = [torch.Generator().manual_seed(int(seed)) for seed in feeds[SEED]]
        casts = self._autocasts and not is_gaudi
        with _same_noise(), autocast(self._device, self._precision) if casts else nullcontext():
            return self._pipeline(
                prompt=[str(each) for each in feeds[PROMPT]],
                generator=generators,
                num_inference_steps=asked.steps,
                output_type="np",
                **{name: value for name, value in settings.items() if value is not None},
            ).images

    def _for_gaudi(self) -> dict[str, Any]:
        from optimum.habana import GaudiConfig

        if self._precision == "fp16":
            raise Unsupported("Gaudi's pipelines compute in fp32 or bf16.", "Use bf16.")
        # Without the lists of operators, which this process was started with.
        config = GaudiConfig(use_torch_autocast=self._autocasts)
        graphs = self._device.wants_graphs
        return {"use_habana": True, "use_hpu_graphs": graphs, "gaudi_config": config}


def _library(device: Device) -> Any:
    if device.type == "hpu":
        import optimum.habana.diffusers

        return optimum.habana.diffusers
    with needing("diffusers", "A diffusers pipeline"):
        import diffusers
    return diffusers


def _class_in(library: Any, name: str, device: Device) -> Any:
    own = f"Gaudi{name.removeprefix('Gaudi')}" if device.type == "hpu" else name
    if not hasattr(library, own):
        remedy = "Set generation.scheduler: ddim." if name.endswith("Scheduler") else ""
        raise Unsupported(f"{library.__name__} has no {own}.", remedy)
    return getattr(library, own)


@contextmanager
def _same_noise() -> Iterator[None]:
    """Pipelines draw noise in their own precision, and a seed then gives another image."""
    randn = torch.randn

    def rounded(*size: Any, dtype: torch.dtype | None = None, **settings: Any) -> torch.Tensor:
        if isinstance(settings.get("generator"), list):  # as Gaudi's Euler schedulers pass it on
            row, generators = (1, *size[0][1:]), settings.pop("generator")
            return torch.cat(
                [rounded(row, dtype=dtype, generator=x, **settings) for x in generators]
            )
        return randn(*size, **settings).to(dtype or torch.float32)

    torch.randn = rounded
    try:
        yield
    finally:
        torch.randn = randn
