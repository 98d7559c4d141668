"""A run from its request to its folder, for `quantbench run` and `quantbench.run` alike."""

from collections.abc import Sequence
from pathlib import Path

from quantbench.planning.request import RunRequest
from quantbench.schema.result import Result
from quantbench_cli.local.out_folder import RECORDS, write_out
from quantbench_cli.local.remedies import remedy_files
from quantbench_cli.local.runner import brought_files, run_jobs
from quantbench_frontend.exports.report import render_report
from quantbench_workers.workspace import Workspace


def measure_into(
    out: Path,
    request: RunRequest,
    workspace: Workspace,
    model: Path,
    notes: Sequence[str] = (),
) -> Result:
    """`model` is where the request's model was read from. `notes` join the result's own."""
    result, records = run_jobs(request, workspace)
    result = result.model_copy(update={"notes": (*notes, *result.notes)})
    built = {out / name: workspace.store.path(digest) for name, digest in result.files.items()}
    texts = {
        out / "report.html": render_report(result),
        out / "result.json": result.model_dump_json(indent=1),
    } | ({out / RECORDS: records} if records else {})
    borrowed = workspace.store.borrowed()  # the external weights too
    inputs = [model, *brought_files(request.spec).values(), *borrowed]
    write_out(out, {**built, **texts, **remedy_files(result, out)}, inputs)
    return result
