"""/runs/{id}: a run's progress, then its result."""

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from quantbench.api.parameters import TheService
from quantbench_frontend.pages.inventory import online_workers
from quantbench_frontend.pages.response import page
from quantbench_frontend.report import render_report

router = APIRouter(prefix="/runs/{run_id}")


@router.get("")
def show_run(request: Request, service: TheService, run_id: int) -> HTMLResponse:
    run = service.run(run_id)
    return page(
        request,
        "run.html",
        run=run,
        result=service.result(run_id) if run.has_result else None,
        files_url=f"/api/v1/runs/{run_id}/",
        has_workers=bool(online_workers(service)),
    )


@router.get("/report.html")
def download_report(service: TheService, run_id: int) -> HTMLResponse:
    # An attachment, since this server's content security policy forbids its inline scripts.
    headers = {"Content-Disposition": 'attachment; filename="report.html"'}
    return HTMLResponse(render_report(service.result(run_id)), headers=headers)
