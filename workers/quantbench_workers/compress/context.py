"""What a step may use, besides its Draft and its settings."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import onnx_ir as ir

from quantbench.planning.splits import TO_VALIDATE_FINETUNING
from quantbench.schema.options.steps import Device
from quantbench.schema.options.targets import RuntimeOptions
from quantbench.schema.result import Limits
from quantbench_workers.compress.checkpoints import Checkpoints
from quantbench_workers.compress.own_device import inference_device
from quantbench_workers.data.samples import Samples
from quantbench_workers.runtimes.forms import QdqStyle
from quantbench_workers.runtimes.onnxruntime.graph_runner import GraphRunner


@dataclass
class Context:
    open_samples: Callable[[], Samples]
    open_original: Callable[[], ir.Model]  # the float model, before any step
    random_samples: bool  # whether noise stands in for real ones
    scratch: Path
    seed: int
    limits: Limits
    checkpoints: Checkpoints
    # Whether any step of the recipe fine-tunes. Then none may learn from the samples that judge it.
    finetunes: bool
    runtime_options: RuntimeOptions
    style: QdqStyle

    def runner(self, device: Device = "cpu", *, literal: bool = False) -> GraphRunner:
        # onnxruntime would fuse a GPU's graph into kernels that round more often, or overflow.
        literal = literal or self.style.symmetric
        return GraphRunner(self.scratch, inference_device(device), literal)

    @property
    def samples(self) -> Samples:
        """The calibration samples to learn from."""
        return self._parts[1]

    @property
    def set_aside(self) -> Samples:
        return self._parts[0]

    @cached_property
    def _parts(self) -> tuple[Samples, Samples]:
        samples = self.open_samples()  # late, since some steps need none
        count = min(TO_VALIDATE_FINETUNING.of(samples.count), samples.count - 1)
        return samples.split(count if self.finetunes else 0, self.seed)
