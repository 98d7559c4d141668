"""Everything that a run starts from."""

from quantbench.inputs.plan import DatasetPlan, plan_dataset
from quantbench.inputs.text import plan_text
from quantbench.record import Record
from quantbench.schema.assets import Dataset, Manifest, Model
from quantbench.schema.options.steps import HALF
from quantbench.schema.options.tags import Tags
from quantbench.schema.result import Point
from quantbench.schema.spec import GPU_VARIANTS, Spec
from quantbench.schema.workloads import Workload, workload_for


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

    @property
    def workload(self) -> Workload:
        return workload_for(self.spec, self.model, self.scoring_source)

    def with_defaults(self) -> "RunRequest":
        """For a new run: its spec, with all that the model and the runtimes imply."""
        spec = self.spec
        if self.workload.language:
            spec = spec.for_a_decoder([each.summary.kind for each in self.brought.values()])
        if "variants" not in self.spec.model_fields_set:
            is_plain = self.workload.runs_graph and not self.workload.language
            spec = spec.for_a_gpu(GPU_VARIANTS if is_plain else [HALF])
        return self.model_copy(update={"spec": spec.with_implied_variants()})

    def plan_for(self, dataset: Dataset, *, scored: bool = False) -> DatasetPlan:
        if language := self.workload.language:
            return plan_text(self.model.summary, dataset, self.spec.table, language.window)
        return plan_dataset(self.model.summary, dataset, self.spec, scored=scored)

    @property
    def scoring_source(self) -> Dataset | None:
        return self.data or self.calibration
