"""How many samples are held out, and for what. No sample judges what it has helped to fit."""

import hashlib
import sys
from typing import NamedTuple

from quantbench.planning.builds import needs_calibration
from quantbench.planning.request import RunRequest
from quantbench.schema.result import DataUse

RANDOM_SAMPLES = 32


class HoldOut(NamedTuple):
    one_in: int
    most: int = sys.maxsize
    least: int = 0

    def of(self, samples: int) -> int:
        return min(max(samples // self.one_in, self.least), self.most)


# Of the samples that would score, where there are no others:
TO_CALIBRATE = HoldOut(one_in=3, most=256, least=1)
TO_TRAIN = HoldOut(one_in=3, least=1)  # in its place, since training gains from every sample
# Of those that calibrate:
TO_VALIDATE_FINETUNING = HoldOut(one_in=10, most=128, least=1)
TO_SELF_CHECK = HoldOut(one_in=8, most=24)
TO_CONFIRM_SEARCH = HoldOut(one_in=4, most=256)


def shares_one_dataset(request: RunRequest) -> bool:
    """Whether the samples that calibrate have to be held out of those that score."""
    sources = filter(None, [request.data, request.calibration])
    contents = {frozenset(dataset.manifest.files.values()) for dataset in sources}
    return needs_calibration(request) and len(contents) == 1


def data_use(request: RunRequest) -> DataUse:
    """Only a worker can count a language model's windows, so its conclusion corrects these."""
    if prompts := request.workload.prompts:
        return DataUse(
            name="the prompts",
            random=False,
            scored=prompts.images,
            calibration_name=None,
            calibrated=0,
        )
    scoring, calibration = request.scoring_source, request.calibration or request.data
    scored = scoring.summary.samples if scoring else RANDOM_SAMPLES
    calibrated = calibration.summary.samples if calibration else RANDOM_SAMPLES
    split_by = None
    if shares_one_dataset(request):
        trains = any(step.trains for each in request.spec.variants for step in each.steps)
        calibrated = (TO_TRAIN if trains else TO_CALIBRATE).of(scored)
        split_by = request.spec.seed
        scored -= calibrated
    if not needs_calibration(request):
        calibration, calibrated = None, 0
    identity = scoring and (sorted(scoring.manifest.files.values()), scored, split_by)

    return DataUse(
        name=scoring.name if scoring else None,
        random=scoring is None,
        scored=scored,
        calibration_name=calibration.name if calibration else None,
        calibrated=calibrated,
        fingerprint=hashlib.sha256(ascii(identity).encode()).hexdigest()[:16] if scoring else None,
    )
