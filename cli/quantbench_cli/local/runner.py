"""Read the user's own files, and do a run's jobs one after another."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from quantbench.atomic import atomic_path
from quantbench.errors import BadInput, BadSpec, QuantbenchError
from quantbench.planning.builds import needs_builds
from quantbench.planning.dag import Concluded, Job, Outcome, plan, ready
from quantbench.planning.request import RunRequest
from quantbench.planning.validation import check_request
from quantbench.schema.assets import Dataset, Model
from quantbench.schema.kernel_tuning import ExtractedTasks, records_file
from quantbench.schema.options.hub import HubReference, is_on_hub
from quantbench.schema.result import Result
from quantbench.schema.spec import Spec
from quantbench.settings import Settings, load_settings
from quantbench.storage.local import Store
from quantbench_cli.job_bars import JobBars
from quantbench_cli.local.kernel_tuning import LocalTuning
from quantbench_cli.options import existing
from quantbench_workers.jobs.execute import execute
from quantbench_workers.jobs.inspector import ChildInspector
from quantbench_workers.jobs.limits import JobLimits
from quantbench_workers.process import progress
from quantbench_workers.workspace import Workspace, open_workspace, scratch_folder


@contextmanager
def local_workspace(settings: Settings | None = None) -> Iterator[Workspace]:
    """Its store lasts as long as the command. Only the cache stays."""
    settings = settings or load_settings()
    with scratch_folder(settings) as root, open_workspace(settings, Store(root)) as workspace:
        yield workspace


def limits_in(workspace: Workspace) -> JobLimits:
    """For one job, which starts now."""
    return JobLimits(load_settings(), workspace.scratch)


def read_request(
    spec: Spec,
    model: Path,
    data: Path | None,
    calibration: Path | None,
    workspace: Workspace,
    *,
    scored: bool = True,
) -> RunRequest:
    """Check every file, and check them against each other."""
    for path in filter(None, [model, data, calibration]):
        existing(path)
    brought_files(spec)
    read = (
        read_model(model, workspace),
        read_data(data, spec, workspace) if data else None,
        read_data(calibration, spec, workspace) if calibration else None,
    )
    return checked_request(spec, *read, workspace, scored=scored)


def brought_files(spec: Spec) -> dict[str, Path]:
    if uploaded := next((each for each in spec.variants if each.model_id is not None), None):
        raise BadSpec(
            f"'{uploaded.name}' has a model_id, which only a server knows.", "Give its 'file'."
        )
    return {each.name: existing(Path(each.file)) for each in spec.variants if each.file}


def checked_request(
    spec: Spec,
    model: Model,
    data: Dataset | None,
    calibration: Dataset | None,
    workspace: Workspace,
    *,
    scored: bool = True,
) -> RunRequest:
    brought = {name: read_model(path, workspace) for name, path in brought_files(spec).items()}
    request = RunRequest(
        spec=spec, model=model, data=data, calibration=calibration, brought=brought
    )
    if scored:
        check_request(request := request.with_defaults())
        if request.workload.language and request.data:  # only reading it tells if there is enough
            ChildInspector().preview(request, workspace.store)
    elif request.calibration:
        if language := request.workload.language:
            language.check_lengths(request.spec)
        request.plan_for(request.calibration)
    return request


class Finished(NamedTuple):
    result: Result
    tuning_records: str  # empty if it used none


def run_jobs(request: RunRequest, workspace: Workspace) -> Finished:
    jobs = plan(request.spec, with_builds=needs_builds(request))
    outcomes: dict[str, Outcome] = {}
    tunings: dict[str | None, LocalTuning] = {}  # by runtime
    do = partial(execute, request=request, outcomes=outcomes, workspace=workspace)
    with JobBars() as bars:
        while job := next(iter(ready(jobs, outcomes)), None):
            tuning, limits = tunings.get(job.tuned_runtime), limits_in(workspace)
            if tuning and job.kind == "tune":
                outcome = _tune(job, tuning, do, bars, limits)
            else:
                with progress.listening(partial(bars.update, job.title)):
                    progress.report("Starting")
                    history = tuning.history() if tuning else None
                    outcome = do(job, on_tick=limits.check, history=history)
            workspace.store.verify_all()
            bars.finish(job.title, outcome.failure)
            outcomes[job.key] = outcome
            jobs += outcome.adds
            if isinstance(survey := outcome.output, ExtractedTasks):
                home = load_settings().home
                tunings[job.subject] = LocalTuning(job.subject, request.spec.tune, survey, home)
    if not isinstance(outcome.output, Concluded):
        raise QuantbenchError(outcome.failure or "The run came to no result.")
    return Finished(outcome.output.result, records_file(x.history() for x in tunings.values()))


def _tune(
    job: Job, tuning: LocalTuning, do: Callable[..., Outcome], bars: JobBars, limits: JobLimits
) -> Outcome:
    def tick() -> None:
        limits.check()
        bars.show_tuning(tuning.budget().status())

    try:
        with progress.listening(tuning.note):
            return do(tuning.start(job), on_tick=tick, history=tuning.history())
    except KeyboardInterrupt:
        print("The trials so far are kept, and the next run continues from them.", file=sys.stderr)
        raise
    finally:
        tuning.end()


def check_writable(folder: Path) -> None:
    """Refuse now what would otherwise fail after all the work."""
    existing = next(
        each for each in (folder.absolute(), *folder.absolute().parents) if each.exists()
    )
    if not existing.is_dir():
        raise BadInput(
            f"'{existing}' is a file, not a folder.", "Choose another place to write to."
        )
    if not os.access(existing, os.W_OK):
        raise BadInput(f"'{existing}' is not writable.", "Choose another place to write to.")


def write_together(files: Mapping[Path, Path | str]) -> None:
    """Copy files or write texts. None replaces an older one until all have been written."""
    with staged(files):
        pass


@contextmanager
def staged(files: Mapping[Path, Path | str]) -> Iterator[None]:
    """Write them under other names now, and give them their own when the block ends."""
    with ExitStack() as renames:
        for target, source in files.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            partial_file = renames.enter_context(atomic_path(target))
            if isinstance(source, str):
                partial_file.write_text(source, encoding="utf-8")
            else:
                shutil.copyfile(source, partial_file)
        yield


def read_model(path: Path, workspace: Workspace) -> Model:
    inspector, scratch = ChildInspector(), workspace.new_folder()
    with showing(f"Read {_name(path)}"):
        if is_on_hub(path):
            found = inspector.hub_model(str(path), scratch)
        else:
            found = inspector.model(
                path.absolute(), path.resolve().name if path.is_dir() else path.name, scratch
            )
    return Model(
        name=_name(path), manifest=found.stored(workspace.store.borrow), summary=found.summary
    )


def read_data(path: Path, spec: Spec, workspace: Workspace) -> Dataset:
    name = path.name or path.resolve().name
    found = ChildInspector().data(path.absolute(), name, workspace.new_folder(), spec.table)
    return Dataset(name=name, manifest=found.stored(workspace.store.borrow), summary=found.summary)


@contextmanager
def showing(title: str) -> Iterator[None]:
    with JobBars() as bars, progress.listening(partial(bars.update, title)):
        yield
        bars.finish_if_shown(title)


def _name(path: Path) -> str:
    """Exporters call every model model.onnx, and leave the real name to its folder."""
    if is_on_hub(path):
        return HubReference.parse(str(path)).name
    if path.is_dir():
        return path.resolve().name
    return (path.absolute().parent.name or path.stem) if path.stem == "model" else path.stem
