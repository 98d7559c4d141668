"""Everything that a run starts from."""

from quantbench.errors import BadData
from quantbench.fit import check_axes, check_same_interface
from quantbench.reading import Reading, reading_of
from quantbench.record import Record
from quantbench.result import DataUse
from quantbench.sources import Dataset, Model
from quantbench.spec import Spec

RANDOM_SAMPLES = 32
MOST_SET_ASIDE = 256


class RunRequest(Record):
    spec: Spec
    model: Model
    data: Dataset | None = None
    calibration: Dataset | None = None
    brought: dict[str, Model] = {}  # by variant name: the files made elsewhere

    def check(self) -> None:
        """Raise BadInput unless the parts fit each other. It opens no file, so it is instant."""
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
        return self.spec.needs_calibration and len(contents) == 1

    def data_use(self) -> DataUse:
        scoring, calibration = self.scoring_source, self.calibration or self.data
        scored = scoring.summary.samples if scoring else RANDOM_SAMPLES
        calibrated = calibration.summary.samples if calibration else RANDOM_SAMPLES
        if self.shares_one_dataset:
            calibrated = min(max(scored // 3, 1), MOST_SET_ASIDE)
            scored -= calibrated
        if not self.spec.needs_calibration:
            calibration, calibrated = None, 0
        return DataUse(
            name=scoring.name if scoring else None,
            random=scoring is None,
            scored=scored,
            calibration_name=calibration.name if calibration else None,
            calibrated=calibrated,
        )
