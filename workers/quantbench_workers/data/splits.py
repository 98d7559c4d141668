"""Which of a run's samples calibrate, and which score. No sample does both."""

from dataclasses import replace

from quantbench.planning.builds import needs_calibration
from quantbench.planning.request import RunRequest
from quantbench.planning.splits import RANDOM_SAMPLES, data_use, shares_one_dataset
from quantbench.schema.assets import TOKENIZER, Dataset
from quantbench.storage.local import Store
from quantbench_workers.data.prompts import prompt_samples
from quantbench_workers.data.random_inputs import random_samples
from quantbench_workers.data.samples import Samples
from quantbench_workers.data.sources import Source
from quantbench_workers.data.windows import open_windows
from quantbench_workers.workspace import Workspace


def calibration_samples(request: RunRequest, workspace: Workspace) -> Samples:
    if request.workload.language:
        return _windows(request.calibration or request.data, request, workspace)[0]
    samples = open_samples(request.calibration or request.data, request, workspace, salt=1)
    return _split(samples, request)[0] if shares_one_dataset(request) else samples


def scoring_samples(request: RunRequest, workspace: Workspace) -> Samples:
    if request.workload.language:
        return _windows(request.scoring_source, request, workspace)[1]
    samples = open_samples(request.scoring_source, request, workspace)
    return _split(samples, request)[1] if shares_one_dataset(request) else samples


def open_samples(
    dataset: Dataset | None, request: RunRequest, workspace: Workspace, salt: int = 0
) -> Samples:
    """Give the whole data set or, for None, random inputs, which differ with `salt`."""
    model, folder = request.model.summary, workspace.new_folder()
    if prompts := request.workload.prompts:
        return prompt_samples(model, prompts, request.spec.seed, folder / "data.npz")
    if request.workload.language:
        return open_windows(dataset, request, workspace.store, folder)[0]
    if dataset is None:
        return random_samples(model, RANDOM_SAMPLES, request.spec.seed + salt, folder / "data.npz")
    return stored_samples(dataset, request, workspace.store)


def stored_samples(dataset: Dataset, request: RunRequest, store: Store) -> Samples:
    manifest, tokenizer = dataset.manifest, request.model.manifest.companions.get(TOKENIZER)
    plan = request.plan_for(dataset)
    if request.scoring_source:  # so that steps judge by the same task as the final score
        scored = request.plan_for(request.scoring_source)
        if type(scored.decoding) is type(plan.decoding):
            plan = replace(plan, task_spec=scored.task_spec)
    source = Source(
        path=store.path(manifest.files[manifest.entry]),
        model=request.model.summary,
        plan=plan,
        tokenizer=store.path(tokenizer) if tokenizer else None,
    )
    return Samples.all_of(source)


def count_overlap(request: RunRequest, workspace: Workspace) -> int:
    """How many of the scored samples are also among those that calibrate."""
    if not (request.scoring_source and needs_calibration(request)):
        return 0
    calibrating = set(calibration_samples(request, workspace).fingerprints())
    return sum(each in calibrating for each in scoring_samples(request, workspace).fingerprints())


def _windows(
    dataset: Dataset | None, request: RunRequest, workspace: Workspace
) -> tuple[Samples, Samples]:
    folder, is_shared = workspace.new_folder(), shares_one_dataset(request)
    return open_windows(dataset, request, workspace.store, folder, is_shared=is_shared)


def _split(samples: Samples, request: RunRequest) -> tuple[Samples, Samples]:
    return samples.split(data_use(request).calibrated, request.spec.seed)
