"""One variant's file, for `quantbench compress` and `quantbench.compress` alike."""

from functools import partial
from pathlib import Path

from quantbench.errors import BadInput
from quantbench.planning.request import RunRequest
from quantbench_cli.job_bars import JobBars
from quantbench_cli.local.runner import limits_in, write_together
from quantbench_cli.terminal import print_steps
from quantbench_workers.jobs.standalone import compress_standalone
from quantbench_workers.process import progress
from quantbench_workers.process.child import Child
from quantbench_workers.workspace import Workspace


def compress_into(output: Path, request: RunRequest, workspace: Workspace) -> list[Path]:
    """Build the spec's last variant, and give the files written. Weights may lie beside it."""
    if request.workload.makes_images:
        raise BadInput("A diffusers pipeline has no ONNX file to compress.", "Use 'run'.")
    name = request.spec.variants[-1].name
    title = f"Build {name}"
    with (
        Child(on_tick=limits_in(workspace).check) as child,
        JobBars() as bars,
        progress.listening(partial(bars.update, title)),
    ):
        made = child.call(compress_standalone, name, request, workspace, output.name)
        bars.finish(title, None)
    places = {x: output.with_name(x) for x in made.file.files} | {made.file.entry: output}
    write_together({places[x]: workspace.store.path(y) for x, y in made.file.files.items()})
    print_steps(made.steps, made.notes)
    return list(places.values())
