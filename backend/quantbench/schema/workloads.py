"""The kinds of call that are timed. Other code asks a workload what it needs, never which it is."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from quantbench.errors import BadModel, BadSpec
from quantbench.schema.assets import PAST, Dataset, Decoder, Model
from quantbench.schema.options.preprocessing import Generation, Text
from quantbench.schema.options.targets import FOR_GGUF, WITH_DECODERS, PlannedTarget, is_torch
from quantbench.schema.result import CONTEXT, PROMPT, Point, WorkloadName

if TYPE_CHECKING:  # every timed process imports this module, and needs no spec
    from quantbench.schema.spec import Spec

_USUAL_WINDOW, _USUAL_TOKENS = 512, 128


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

    @property
    def language(self) -> "TextGeneration | None":
        """Itself, if its samples are windows of text and its calls keep a cache."""
        return None

    def points(self, spec: "Spec", usable_cores: int | None = None) -> list[Point]:
        return spec.sweep.points(usable_cores)

    def check(self, spec: "Spec", *, has_data: bool) -> None:
        for_text = spec.text, spec.sweep.prompt_lengths, spec.sweep.context_depths
        if not self.language and (any(for_text) or spec.metric == "perplexity"):
            raise BadSpec(
                "The spec's text, prompt_lengths, context_depths and perplexity are for a "
                "language model with a cache, and text to run it on.",
                "Leave them out.",
            )
        if not self.runs_graph and spec.sweep.concurrency != (1,):
            raise BadSpec("The spec's sweep.concurrency is only for inference.", "Leave it out.")
        objections = [self.objection_to(target) for target in spec.targets]
        if all(objections):
            remedy = "Use torch-cpu, torch-cuda or torch-hpu."
            if any(map(is_torch, spec.runtimes)) and not self.language:
                remedy = "Change sweep.options."
            elif self.runs_graph:
                remedy = "Use onnxruntime-cpu."
            raise BadSpec(
                f"The spec's runtimes cannot time this {self.name}. {objections[0]}", remedy
            )

    def objection_to(self, target: PlannedTarget) -> str | None:
        """Why no machine could time it on that target."""
        if target.runtime == FOR_GGUF and not self.language:
            return f"{FOR_GGUF} only runs a language model's GGUF file."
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


@dataclass(frozen=True)
class TextGeneration(Workload):
    name, unit, runs_graph = "text-generation", "tokens", True

    decoder: Decoder = field(default_factory=lambda: Decoder(vocabulary=None))
    settings: Text = field(default_factory=Text)

    @property
    def note(self) -> str:
        return (
            "Decode is one step on a cache that holds the context. Prefill reads a prompt into an "
            "empty cache, so its latency is the time to the first token. Neither includes "
            "tokenizing or sampling."
        )

    @property
    def language(self) -> "TextGeneration":
        return self

    @property
    def window(self) -> int:
        return self.settings.window or min(_USUAL_WINDOW, self.decoder.context or _USUAL_WINDOW)

    def points(self, spec: "Spec", usable_cores: int | None = None) -> list[Point]:
        """Decode comes first, since most of a reply's time goes there."""
        usual = (min(_USUAL_TOKENS, (self.decoder.context or 2 * _USUAL_TOKENS) // 2),)
        phases = (
            ("decode", CONTEXT, spec.sweep.context_depths or usual),
            ("prefill", PROMPT, spec.sweep.prompt_lengths or usual),
        )
        return [
            point.model_copy(update={"phase": phase, "axes": {axis: tokens}})
            for phase, axis, lengths in phases
            for tokens in lengths
            for point in spec.sweep.points(usable_cores)
        ]

    def check(self, spec: "Spec", *, has_data: bool) -> None:
        others = {
            "workload": spec.workload != Inference.name,
            "tune": spec.tune,
            "sweep.axes": spec.sweep.axes,
            "sweep.concurrency": spec.sweep.concurrency != (1,),
            "metric": spec.metric not in (None, "perplexity"),
            "task.custom_metric": spec.task.custom_metric,
        }
        for name in (name for name, is_set in others.items() if is_set):
            raise BadSpec(
                f"The spec's {name} does not apply to a language model.",
                "Leave it out. It is judged by perplexity and KL, and swept with prompt_lengths, "
                "context_depths, batch_sizes and threads.",
            )
        self.check_lengths(spec)
        super().check(spec, has_data=has_data)

    def check_lengths(self, spec: "Spec") -> None:
        tokens = {
            "text.window": self.window,
            "sweep.prompt_lengths": max(spec.sweep.prompt_lengths or [0]),
            "sweep.context_depths": max(spec.sweep.context_depths or [0]) + 1,
        }
        for name, needed in tokens.items():
            if needed > (most := self.decoder.context or needed):
                raise BadSpec(
                    f"The spec's {name} needs {needed:,} tokens, and the model's context holds "
                    f"{most:,}.",
                    "Ask for fewer.",
                )

    def objection_to(self, target: PlannedTarget) -> str | None:
        if target.runtime not in (*WITH_DECODERS, FOR_GGUF):
            return f"{target.runtime} has no kernels for attention over a growing cache."
        if target.options.get("autocast") or target.options.get("cuda_graph"):
            return "A language model runs from each variant's file, with no autocast or CUDA graph."
        if target.options.get("mode") == "compile":
            return "A cache grows with each token, so torch would compile every step anew."
        return super().objection_to(target)


_BY_NAME: dict[str, type[Workload]] = {
    each.name: each for each in (Inference, Training, ImageGeneration, TextGeneration)
}


def workload_named(name: str) -> Workload:
    return _BY_NAME.get(name, Workload)()


def workload_for(spec: "Spec", model: Model, data: Dataset | None = None) -> Workload:
    if model.summary.kind == "gguf":
        raise BadModel(
            f"'{model.name}' is a GGUF file, which can be a variant, but not the model itself.",
            "Give the float model that it was made from, and list the file in the spec: "
            "variants: [{name: theirs, file: model.gguf}].",
        )
    if model.summary.kind == "diffusers":
        return ImageGeneration(spec.generation or Generation())
    if spec.generation:
        raise BadSpec(
            f"The spec's generation is for a diffusers pipeline, and '{model.name}' is none.",
            "Leave it out.",
        )
    if (decoder := model.summary.decoder) and not _is_plain_inference(model, data):
        return TextGeneration(decoder, spec.text or Text())
    return workload_named(spec.workload)


def _is_plain_inference(decoder: Model, data: Dataset | None) -> bool:
    """A graph is one call like any other if its cache comes as arrays, or at random."""
    if data is None:
        return decoder.summary.kind == "onnx"
    return any(array.name.startswith(PAST) for array in data.summary.arrays)
