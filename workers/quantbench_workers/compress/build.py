"""The build job: apply a variant's recipe, step by step, to the prepared model."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from quantbench.evidence import Built
from quantbench.jobs.request import RunRequest
from quantbench.steps import Step
from quantbench_workers import progress
from quantbench_workers.cache import cache_key
from quantbench_workers.compress.context import Context
from quantbench_workers.compress.draft import ENTRY, Draft, reports_in
from quantbench_workers.compress.prune.step import prune
from quantbench_workers.compress.quantize.step import quantize
from quantbench_workers.compress.rig import Rig
from quantbench_workers.data.samples import Samples
from quantbench_workers.data.uses import calibration_samples
from quantbench_workers.device_lock import device_lock
from quantbench_workers.graph.prepare import prepare
from quantbench_workers.models.files import load_model
from quantbench_workers.workspace import Workspace

STEPS: dict[str, Callable[[Draft, Any, Context], Draft]] = {
    "prune": prune,
    "quantize": quantize,
}


def build_variant(name: str, request: RunRequest, workspace: Workspace) -> Built:
    builder = Builder(request, workspace, partial(calibration_samples, request, workspace))
    with device_lock(workspace.lock_dir, exclusive=False):
        return builder.build(request.spec.variant(name).steps)


class Builder:
    """Builds Drafts through the cache, so that recipes with a common start share its work."""

    def __init__(
        self, request: RunRequest, workspace: Workspace, open_samples: Callable[[], Samples]
    ) -> None:
        self._request, self._workspace = request, workspace
        spec = request.spec
        self._context = Context(open_samples, workspace.new_folder(), spec.seed, spec.limits)

    def build(self, steps: Sequence[Step]) -> Built:
        # Pruning moves float weights, so scales and roundings are only chosen after it.
        folder = self._folder(sorted(steps, key=lambda step: step.prune is None))
        files = {file.name: file for file in folder.iterdir()}
        return Built(draft=self._workspace.store.add_all(ENTRY, files), steps=reports_in(folder))

    def _folder(self, steps: Sequence[Step]) -> Path:
        return self._workspace.cache.fill(self._key(steps), partial(self._write, steps))

    def _write(self, steps: Sequence[Step], folder: Path) -> None:
        *earlier, last = steps
        draft = Draft.load(self._folder(earlier)) if earlier else self._prepared()
        Rig(self._context.scratch).pin(draft.model)
        STEPS[last.name](draft, last.config, self._context).save(folder)

    def _prepared(self) -> Draft:
        progress.report("Reading the model")
        workspace = self._workspace
        path = workspace.store.checkout(self._request.model.manifest, workspace.new_folder())
        return Draft(prepare(load_model(path)))

    def _key(self, steps: Sequence[Step]) -> str:
        request, samples = self._request, None
        if any(step.config.uses_samples for step in steps):
            source = request.calibration or request.data
            samples = [source and source.manifest.files, self._context.samples.count]
        recipe = [step.model_dump(mode="json") for step in steps]
        return cache_key("draft", request.model.manifest.files, recipe, samples, request.spec.seed)
