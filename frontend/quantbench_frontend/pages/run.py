"""/runs/{id}: a run's progress, then its result."""

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse, Response

from quantbench.api.parameters import TheService
from quantbench.resources import Run, RunSummary
from quantbench.result import Result
from quantbench.service import Service
from quantbench_frontend.pages.inventory import online_workers
from quantbench_frontend.pages.response import page
from quantbench_frontend.report import render_report
from quantbench_frontend.spreadsheet import as_csv
from quantbench_frontend.summary import markdown_summary

router = APIRouter(prefix="/runs/{run_id}")


@router.get("")
def show_run(request: Request, service: TheService, run_id: int) -> HTMLResponse:
    run = service.run(run_id)
    result = service.result(run_id) if run.has_result else None
    statuses = {job.status for job in run.jobs} | _statuses_in(result)
    return page(
        request,
        "run.html",
        run=run,
        result=result,
        may_retry=not statuses.isdisjoint({"failed", "cancelled"}),
        files_url=f"/api/v1/runs/{run_id}/",
        previous=_run_before(service, run) if result else None,
        best_so_far=_with_the_best_so_far(service, run),
        has_workers=bool(online_workers(service)),
    )


@router.get("/result.csv")
def download_csv(service: TheService, run_id: int) -> Response:
    # With the mark by which Excel knows UTF-8.
    return _attached("result.csv", as_csv(service.result(run_id)).encode("utf-8-sig"), "text/csv")


@router.get("/result.md")
def download_markdown(service: TheService, run_id: int) -> Response:
    return _attached("result.md", markdown_summary(service.result(run_id), ()), "text/markdown")


@router.get("/report.html")
def download_report(service: TheService, run_id: int) -> Response:
    # An attachment, since this server's content security policy forbids its inline scripts.
    return _attached("report.html", render_report(service.result(run_id)), "text/html")


def _attached(filename: str, content: str | bytes, media_type: str) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{filename}"'}
    return Response(content, headers=headers, media_type=media_type)


def _run_before(service: Service, run: Run) -> RunSummary | None:
    earlier = service.runs(run.id - 1, 1, model_name=run.model_name, status="succeeded")
    return next(iter(earlier.items), None)


def _with_the_best_so_far(service: Service, run: Run) -> dict[str, object] | None:
    """For tuning that was cancelled: a new run that measures what it had found."""
    if run.status != "cancelled" or not any(each.trials for each in run.tuning):
        return None
    spec = service.spec_of(run.id).with_records_only()
    uploads = run.model_dump(include={"model_id", "data_id", "calibration_id"})
    return uploads | {"spec": spec.model_dump(mode="json", exclude_defaults=True)}


def _statuses_in(result: Result | None) -> set[str]:
    """A target that was skipped counts as failed, since a worker for it may have come."""
    if result is None:
        return set()
    timed = {each.status for variant in result.variants for each in variant.measurements}
    return {*timed, *("failed" for target in result.targets if target.status != "ok")}
