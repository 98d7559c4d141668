"""The kinds of call that are timed. Other code asks a workload what it needs, never which it is."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from quantbench.errors import BadSpec
from quantbench.schema.assets import Model
from quantbench.schema.options.preprocessing import Generation
from quantbench.schema.options.targets import PlannedTarget, is_torch
from quantbench.schema.result import WorkloadName

if TYPE_CHECKING:  # every timed process imports this module, and needs no spec
    from quantbench.schema.spec import Spec


@dataclass(frozen=True)
class Workload:
    """Its defaults also describe one that only a later release knows."""

    name: ClassVar[WorkloadName]
    unit: ClassVar[str] = "samples"  # of its throughput
    title: ClassVar[str | None] = None  # where a page has to say what was timed
    # Whether a call is one run of a graph. Only then are the variants' own files built, profiled
    # and offered; the others go by their throughput.
    runs_graph: ClassVar[bool] = False
    trains: ClassVar[bool] = False
    makes_images: ClassVar[bool] = False

    @property
    def note(self) -> str | None:
        """What a reader of its figures must know."""
        return None

    @property
    def prompts(self) -> Generation | None:
        """They take the place of a data set."""
        return None

    def check(self, spec: "Spec", *, has_data: bool) -> None:
        if not self.runs_graph and spec.sweep.concurrency != (1,):
            raise BadSpec("The spec's sweep.concurrency is only for inference.", "Leave it out.")
        objections = [self.objection_to(target) for target in spec.targets]
        if all(objections):
            on_torch = any(map(is_torch, spec.runtimes))
            raise BadSpec(
                f"The spec's runtimes cannot time this {self.name}. {objections[0]}",
                "Change sweep.options." if on_torch else "Use torch-cpu, torch-cuda or torch-hpu.",
            )

    def objection_to(self, target: PlannedTarget) -> str | None:
        """Why no machine could time it on that target."""
        if not (self.runs_graph or is_torch(target.runtime)):
            return f"{target.runtime} only times the inference of ONNX graphs."
        if target.devices > 1 and not self.trains:
            return "Only a training step is shared between devices."
        return target.contradiction


class Inference(Workload):
    name, runs_graph = "inference", True


class Training(Workload):
    name, title, trains = "training", "a training step", True

    @property
    def note(self) -> str:
        return (
            "A call is one training step: forward, backward, clipping and AdamW. The quality "
            "figures are those of the forward pass, before any step."
        )

    def objection_to(self, target: PlannedTarget) -> str | None:
        if target.options.get("autocast") is False:
            return "A training step keeps float32 weights, and so needs autocast."
        return super().objection_to(target)


@dataclass(frozen=True)
class ImageGeneration(Workload):
    name, unit, makes_images = "generation", "images", True

    settings: Generation = field(default_factory=Generation)

    @property
    def note(self) -> str:
        return (
            f"A call makes one batch of images in {self.settings.steps} steps. Each is "
            "compared with fp32's from the same prompt and noise."
        )

    @property
    def prompts(self) -> Generation:
        return self.settings

    def check(self, spec: "Spec", *, has_data: bool) -> None:
        if has_data or spec.workload != Inference.name:
            raise BadSpec(
                "A diffusers pipeline takes no data set, and is not trained.",
                "List its prompts in the spec, as generation: {prompts: [a red fox]}.",
            )
        super().check(spec, has_data=has_data)

    def objection_to(self, target: PlannedTarget) -> str | None:
        objection = super().objection_to(target)
        if target.options.get("cuda_graph") and not objection:
            return "A pipeline's scheduler runs on the host, so it cannot be one CUDA graph."
        return objection


_BY_NAME: dict[str, type[Workload]] = {x.name: x for x in (Inference, Training, ImageGeneration)}


def workload_named(name: str) -> Workload:
    return _BY_NAME.get(name, Workload)()


def workload_for(spec: "Spec", model: Model) -> Workload:
    if model.summary.kind == "diffusers":
        return ImageGeneration(spec.generation or Generation())
    if spec.generation:
        raise BadSpec(
            f"The spec's generation is for a diffusers pipeline, and '{model.name}' is none.",
            "Leave it out.",
        )
    return workload_named(spec.workload)
