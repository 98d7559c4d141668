"""Build one variant's file outside a run, from all of the calibration samples."""

from functools import partial

from quantbench.planning.request import RunRequest
from quantbench.record import Record
from quantbench.schema.assets import Manifest
from quantbench.schema.result import StepReport
from quantbench_workers.compress.export.files import (
    ENTRY,
    DecoderFile,
    file_as_brought,
    file_from_draft,
)
from quantbench_workers.process import progress
from quantbench_workers.runtimes.forms import GPU_STYLE
from quantbench_workers.runtimes.registry import form_for
from quantbench_workers.workspace import Workspace


class Compressed(Record):
    file: Manifest
    steps: tuple[StepReport, ...] = ()
    notes: tuple[str, ...] = ()


def compress_standalone(
    name: str, request: RunRequest, workspace: Workspace, filename: str = ENTRY
) -> Compressed:
    # Imported here, in the child, since the command that names this function needs none of it.
    from quantbench_workers.compress.build import Builder
    from quantbench_workers.data.splits import open_samples

    form = form_for(request.spec.runtimes[0])
    decoder = None
    if request.workload.language:
        decoder = DecoderFile.of(filename, request.model.summary, request.spec.variant(name), form)
    if not (steps := request.spec.variant(name).steps):
        return Compressed(file=file_as_brought(request.model, workspace, decoder=decoder).manifest)
    samples = partial(open_samples, request.calibration, request, workspace)
    builder = Builder(steps, request, workspace, samples, form)
    with builder.holding_the_device():
        built = builder.build()
        progress.report("Exporting")
        file = file_from_draft(built.draft, form, workspace, decoder=decoder)
    notes = [f"Its export profile is {form.name}: {form.summary}"]
    if builder.style == GPU_STYLE != form.style:
        notes = ["It is written for a GPU: a processor shows its accuracy, but not its speed."]
    if built.float_format and not form.loads(built.float_format):
        notes = [f"It emulates {built.float_format} in float32: it shows accuracy, not speed."]
    return Compressed(file=file.manifest, steps=built.steps, notes=tuple(notes))
