"""Everything that a run starts from."""

import hashlib

from quantbench.errors import BadData, BadSpec
from quantbench.inputs.compatibility import check_axes, check_same_interface
from quantbench.inputs.plan import Reading, reading_of
from quantbench.record import Record
from quantbench.schema.assets import Dataset, Manifest, Model
from quantbench.schema.options.targets import PlannedTarget, is_torch
from quantbench.schema.result import DataUse, Point, Workload
from quantbench.schema.spec import Generation, Spec
from quantbench.schema.tags import Tags

RANDOM_SAMPLES = 32
MOST_SET_ASIDE = 256


class EarlierFile(Record):
    """What a variant ran from when it was last good."""

    target: str  # its label
    variant: str
    point: Point
    manifest: Manifest


class Controls(Record):
    """Asks for a fixed workload to be timed beside the variants, and these files too."""

    earlier: tuple[EarlierFile, ...] = ()


class RunRequest(Record):
    spec: Spec
    model: Model
    data: Dataset | None = None
    calibration: Dataset | None = None
    brought: dict[str, Model] = {}  # by variant name: the files made elsewhere
    controls: Controls | None = None
    tags: Tags = Tags()

    def check(self) -> None:
        """Raise BadInput unless the parts fit each other. It opens no file, so it is instant."""
        self._check_workload()
        for dataset in filter(None, [self.data, self.calibration]):
            self.reading(dataset, scored=dataset is self.scoring_source)
        check_axes(self.model.summary, self.spec.sweep.axis_names)
        for name, other in self.brought.items():
            check_same_interface(self.model.summary, name, other.summary)
        if self.scoring_source and not self.data_use().scored:
            raise BadData(
                f"The one sample of '{self.scoring_source.name}' cannot both calibrate and score.",
                "Bring more samples: a few hundred give useful figures.",
            )

    @property
    def workload(self) -> Workload:
        return "generation" if self.model.summary.kind == "diffusers" else self.spec.workload

    @property
    def generation(self) -> Generation:
        return self.spec.generation or Generation()

    def objection_to(self, target: PlannedTarget) -> str | None:
        """Why no machine could measure this run on that target."""
        if self.workload != "inference" and not is_torch(target.runtime):
            return f"{target.runtime} only times the inference of ONNX graphs."
        if target.devices > 1 and self.workload != "training":
            return "Only a training step is shared between devices."
        if self.workload == "training" and target.options.get("autocast") is False:
            return "A training step keeps float32 weights, and so needs autocast."
        if target.options.get("graphs") and target.options["mode"] != "lazy":
            return "HPU graphs need lazy mode."
        if self.workload == "generation" and target.options.get("cuda_graph"):
            return "A pipeline's scheduler runs on the host, so it cannot be one CUDA graph."
        return None

    def autocasts(self, target: PlannedTarget) -> bool:
        """Only if every variant can be had that way, since all must run alike to be compared."""
        if not is_torch(target.runtime) or "autocast" in target.options:
            return bool(target.options.get("autocast"))
        is_preferred = self.model.summary.kind == "transformers" or target.runtime == "torch-hpu"
        all_plain = all(variant.plain_precision for variant in self.spec.variants)
        return self.workload != "inference" or (is_preferred and all_plain)

    def runs_files(self, target: PlannedTarget) -> bool:
        """Whether the target runs each variant's own file, and not the model as it came."""
        return self.workload == "inference" and not self.autocasts(target)

    @property
    def needs_builds(self) -> bool:
        return any(map(self.runs_files, self.spec.targets))

    @property
    def needs_calibration(self) -> bool:
        return self.spec.needs_calibration and self.needs_builds

    def reading(self, dataset: Dataset, *, scored: bool = False) -> Reading:
        return reading_of(self.model.summary, dataset, self.spec, scored=scored)

    @property
    def scoring_source(self) -> Dataset | None:
        return self.data or self.calibration

    @property
    def shares_one_dataset(self) -> bool:
        """Whether the samples that calibrate have to be set aside from those that score."""
        sources = [self.data, self.calibration]
        contents = {frozenset(dataset.manifest.files.values()) for dataset in sources if dataset}
        return self.needs_calibration and len(contents) == 1

    def data_use(self) -> DataUse:
        if self.workload == "generation":
            images = self.generation.images
            return DataUse(
                name="the prompts", random=False, scored=images, calibration_name=None, calibrated=0
            )
        scoring, calibration = self.scoring_source, self.calibration or self.data
        scored = scoring.summary.samples if scoring else RANDOM_SAMPLES
        calibrated = calibration.summary.samples if calibration else RANDOM_SAMPLES
        if self.shares_one_dataset:
            calibrated = min(max(scored // 3, 1), MOST_SET_ASIDE)
            scored -= calibrated
        if not self.needs_calibration:
            calibration, calibrated = None, 0
        return DataUse(
            name=scoring.name if scoring else None,
            random=scoring is None,
            scored=scored,
            calibration_name=calibration.name if calibration else None,
            calibrated=calibrated,
            fingerprint=self._fingerprint(scoring, scored) if scoring else None,
        )

    def _fingerprint(self, scoring: Dataset, scored: int) -> str:
        split_by = self.spec.seed if self.shares_one_dataset else None
        parts = sorted(scoring.manifest.files.values()), scored, split_by
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]

    def _check_workload(self) -> None:
        spec, is_pipeline = self.spec, self.workload == "generation"
        if spec.generation and not is_pipeline:
            raise BadSpec(
                f"The spec's generation is for a diffusers pipeline, and '{self.model.name}' is "
                "none.",
                "Leave it out.",
            )
        if is_pipeline and (self.scoring_source or spec.workload == "training"):
            raise BadSpec(
                "A diffusers pipeline takes no data set, and is not trained.",
                "List its prompts in the spec, as generation: {prompts: [a red fox]}.",
            )
        if self.workload != "inference" and spec.sweep.concurrency != (1,):
            raise BadSpec("The spec's sweep.concurrency is only for inference.", "Leave it out.")
        objections = [self.objection_to(target) for target in spec.targets]
        if all(objections):
            on_torch = any(map(is_torch, spec.runtimes))
            raise BadSpec(
                f"The spec's runtimes cannot time this {self.workload}. {objections[0]}",
                "Change sweep.options." if on_torch else "Use torch-cpu, torch-cuda or torch-hpu.",
            )
