"""The two functions."""

import os
import sys
import traceback
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console

from quantbench.client.environment import random_state_restored
from quantbench.errors import BadData, BadInput, QuantbenchError
from quantbench.planning.request import RunRequest
from quantbench.schema.assets import Dataset, ModelSummary
from quantbench.schema.result import Result
from quantbench.schema.spec import Spec
from quantbench.settings import load_settings
from quantbench.storage.disks import full_disk
from quantbench_cli.local import runner
from quantbench_cli.local.compressing import compress_into
from quantbench_cli.local.measuring import measure_into
from quantbench_cli.options import check_one_recipe, existing
from quantbench_cli.python_api.columns import gathered
from quantbench_cli.python_api.data_files import Signature, write_columns
from quantbench_cli.python_api.models import needs_tracing, notes_on, path_of, unwrapped
from quantbench_cli.python_api.specs import Function, SpecLike, Variant, spec_and_function
from quantbench_workers.jobs import PRELOAD
from quantbench_workers.jobs.metric_trial import try_metric
from quantbench_workers.metrics.counted.custom import FUNCTION_FILE, leave_in
from quantbench_workers.process import fork_server, progress
from quantbench_workers.process.child import Child
from quantbench_workers.process.environment import for_children
from quantbench_workers.workspace import Workspace

Place = str | os.PathLike[str]


def run(
    model: Any,
    data: Any,
    calibration: Any = None,
    variants: str | Sequence[Variant] | None = None,
    spec: SpecLike = None,
    out: Place | None = None,
    *,
    metric: Function | str | None = None,
) -> Result:
    """Build a model's variants, measure them on this machine, and name the one to use.

    model: a path, a name on the Hugging Face hub, an ONNX model or a torch module.
    data: a path, a dict of arrays, a data frame, a `datasets` data set or a DataLoader.
    calibration: more samples, in any of those forms. Without it, part of the data calibrates.
    variants: presets or recipes, such as ["int8", "sparse"] or "int8,sparse".
    spec: any other settings, as a dict, a Spec or the path of a YAML file.
    out: the folder for the result, the report and the variants. Without it, a new one is made in
        the data directory. `result.path()` is the recommended file in either case.
    metric: a metric's name, a function from one sample's prediction and labels to a score from
        0 to 1, or one of scikit-learn's, which takes all samples' y_true and y_pred.
    """
    checked, function = spec_and_function(spec, variants, metric)
    folder = _path(out)
    if folder:
        runner.check_writable(folder / "variants")
    with _workspace(function, checked) as workspace:
        given = _read(model, data, calibration, checked, workspace, scored=True)
        if function:
            _check_labelled(given.request)
            _check_scores(given.request, workspace)
        folder = folder or _new_folder(given.request)
        measure_into(folder, given.request, workspace, given.model, given.notes)
    _tell(f"The report is {folder / 'report.html'}")
    result = Result.load(folder)
    if result.failure:
        raise QuantbenchError("Nothing could be measured.", result.failure)
    return result


def compress(
    model: Any,
    variant: Variant,
    calibration: Any = None,
    out: Place | None = None,
    spec: SpecLike = None,
) -> Path:
    """Build one variant without measuring it, and give the path of its file.

    The arguments are as for `run`, but `out` is a file. It is written for the spec's first runtime.
    """
    checked, _ = spec_and_function(spec, variant, None)
    check_one_recipe(checked, str(variant), lacks="calibration=" if calibration is None else None)
    if file := _path(out):
        if file.is_dir():
            raise BadInput(f"'{out}' is a folder.", "Give out= the path of a file.")
        runner.check_writable(file.parent)
    with _workspace(None, checked) as workspace:
        given = _read(model, None, calibration, checked, workspace, scored=False)
        file = file or _new_folder(given.request) / f"{checked.variants[-1].name}.onnx"
        compress_into(file, given.request, workspace)
    for note in given.notes:
        print(note, file=sys.stderr)
    return file


def _tell(news: str) -> None:
    """A script's stdout is its own, but a notebook shows stderr in red, like an error."""
    print(news, file=sys.stdout if Console().is_jupyter else sys.stderr)


@contextmanager
def _workspace(function: Function | None, spec: Spec) -> Iterator[Workspace]:
    """Every process and scratch file ends with the block."""
    try:
        with runner.local_workspace() as workspace:
            variables = {}
            if function:
                file = workspace.new_folder() / "metric.pickle"
                leave_in(file, function, str(spec.task.custom_metric))
                variables[FUNCTION_FILE] = str(file)
            with for_children(variables), fork_server.running(PRELOAD):
                yield workspace
    except OSError as error:
        raise full_disk(error) or QuantbenchError(f"{error}.") from error
    except KeyboardInterrupt as interrupt:
        # A notebook keeps the traceback, and with it the workers of a half-read DataLoader.
        traceback.clear_frames(interrupt.__traceback__)
        raise


class _Given(NamedTuple):
    request: RunRequest
    model: Path
    notes: list[str]


@random_state_restored()
def _read(
    model: Any, data: Any, calibration: Any, spec: Spec, workspace: Workspace, *, scored: bool
) -> _Given:
    """A torch module is exported on its samples. Any other model says how to write them."""
    given = {"data": data, "calibration": None if calibration is data else calibration}
    samples = {name: _existing(each) for name, each in given.items() if each is not None}
    runner.brought_files(spec)
    notes = notes_on(model := unwrapped(model))
    if needs_tracing(model):
        from quantbench_cli.python_api.forward import signature_of
        from quantbench_cli.python_api.modules import export_on, stated_by

        datasets = _datasets(samples, signature_of(model), spec, workspace, notes)
        with runner.showing(f"Read {type(model).__name__}"):
            progress.report("Exporting to ONNX")
            path = export_on(
                model, list(datasets.values()), spec, workspace.store, workspace.new_folder()
            )
        stored = runner.read_model(path, workspace)
        stored = stored.model_copy(update={"summary": stated_by(model, stored.summary)})
    else:
        stored = runner.read_model(path := path_of(model, workspace.new_folder()), workspace)
        datasets = _datasets(samples, _signature(stored.summary, spec), spec, workspace, notes)
    both = datasets.get("data"), datasets.get("calibration")
    return _Given(
        runner.checked_request(spec, stored, *both, workspace, scored=scored), path, notes
    )


def _existing(samples: Any) -> Any:
    return (
        existing(Path(samples).expanduser()) if isinstance(samples, str | os.PathLike) else samples
    )


def _signature(model: ModelSummary, spec: Spec) -> Signature:
    names = ["input_ids"] if model.decoder else [each.name for each in model.inputs]
    return Signature(
        names, ["attention_mask"] if model.decoder else [], spec.classes or model.classes
    )


def _datasets(
    samples: Mapping[str, Any], model: Signature, spec: Spec, workspace: Workspace, notes: list[str]
) -> dict[str, Dataset]:
    datasets = {}
    for name, each in samples.items():
        if isinstance(each, Path):
            datasets[name] = runner.read_data(each, spec, workspace)
            continue
        with runner.showing(f"Read {name}"):
            columns = gathered(each, name)
            path = write_columns(columns, model, spec.table.label, workspace.new_folder() / name)
        notes += columns.notes
        datasets[name] = runner.read_data(path, spec, workspace).model_copy(update={"name": name})
    return datasets


def _check_labelled(request: RunRequest) -> None:
    """Or the run would be judged by agreement, as if the function had not been given."""
    source = request.scoring_source
    if not (source and request.plan_for(source, scored=True).has_labels):
        raise BadData(
            f"The metric '{request.spec.task.custom_metric}' needs labels, and the data has none "
            "that suit the model's output.",
            "Add them as 'labels', or as the last part of each batch.",
        )


def _check_scores(request: RunRequest, workspace: Workspace) -> None:
    if request.workload.runs_graph and any(each.steps for each in request.spec.variants):
        with (
            runner.showing("Try the metric"),
            Child(on_tick=runner.limits_in(workspace).check) as child,
        ):
            child.call(try_metric, request, workspace)


def _path(out: object) -> Path | None:
    if not isinstance(out, str | os.PathLike | None):
        raise BadInput(f"out cannot be {out!r:.60}.", "Give a path.")
    return None if out is None else Path(out).expanduser().absolute()


def _new_folder(request: RunRequest) -> Path:
    name = f"{datetime.now().astimezone():%Y-%m-%d-%H%M}-{request.model.name:.40}"
    return load_settings().home / "results" / f"{name}-{uuid.uuid4().hex[:6]}"
