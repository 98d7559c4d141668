"""Which of a run's samples calibrate, and which score. No sample does both."""

from quantbench.jobs.request import RANDOM_SAMPLES, RunRequest
from quantbench.sources import Dataset
from quantbench_workers.data.random_inputs import random_samples
from quantbench_workers.data.samples import Samples
from quantbench_workers.workspace import Workspace


def calibration_samples(request: RunRequest, workspace: Workspace) -> Samples:
    samples = open_samples(request.calibration or request.data, request, workspace, salt=1)
    return _split(samples, request)[0] if request.shares_one_dataset else samples


def scoring_samples(request: RunRequest, workspace: Workspace) -> Samples:
    samples = open_samples(request.scoring_source, request, workspace)
    return _split(samples, request)[1] if request.shares_one_dataset else samples


def open_samples(
    dataset: Dataset | None, request: RunRequest, workspace: Workspace, salt: int = 0
) -> Samples:
    """Give the whole data set or, for None, random inputs, which differ with `salt`."""
    model, folder = request.model.summary, workspace.new_folder()
    if dataset is None:
        return random_samples(model, RANDOM_SAMPLES, request.spec.seed + salt, folder / "data.npz")
    return Samples.of(workspace.store.checkout(dataset.manifest, folder), model, dataset.summary)


def _split(samples: Samples, request: RunRequest) -> tuple[Samples, Samples]:
    return samples.split(request.data_use().calibrated, request.spec.seed)
