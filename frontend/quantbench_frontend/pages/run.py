"""/runs/{id}: a run's progress, then its result."""

import logging
import zlib
from collections.abc import Mapping
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import APIRouter, Header, Request
from fastapi.responses import Response

from quantbench.protocol.resources import Run, RunJob, RunQuery, RunSummary
from quantbench.schema.result import Result
from quantbench.schema.spec_reader import as_typed
from quantbench.server.api.parameters import TheService
from quantbench.server.monitoring.confirming import CONFIRMS
from quantbench.server.service import Service
from quantbench_frontend.exports import reproduce
from quantbench_frontend.exports.report import render_report
from quantbench_frontend.exports.spreadsheet import as_csv
from quantbench_frontend.exports.summary import markdown_summary
from quantbench_frontend.pages.inventory import wait_in_vain
from quantbench_frontend.pages.response import NEVER_CACHED, page

log = logging.getLogger(__name__)
router = APIRouter(prefix="/runs/{run_id}")


@router.get("")
def show_run(
    request: Request,
    service: TheService,
    run_id: int,
    target: str | None = None,
    shown_version: Annotated[str | None, Header()] = None,
) -> Response:
    """A live page says which result it shows, since drawing it each second would load the host."""
    run = service.runs.get(run_id)
    is_shown = shown_version == _version(run)
    if is_shown and run.has_ended:
        return Response(status_code=HTTPStatus.NO_CONTENT, headers=NEVER_CACHED)
    result = None if is_shown else _result_to_show(service, run)
    statuses = {job.status for job in run.jobs} | _statuses_in(result)
    context: dict[str, object] = {
        "run": run,
        "result": result,
        "version": _version(run),
        "target": _target_to_show(result, target) if result else None,
        "new_run_like": _follow_up,
        "may_retry": not statuses.isdisjoint({"failed", "cancelled"}),
        "files_url": f"/api/v1/runs/{run_id}/",
        "is_stuck": wait_in_vain(service, [run]),
        "warnings": _for_its_uploader(service, run, request.state.caller.name),
    }
    if run.has_ended:
        spec, server = service.runs.spec_of(run_id), str(request.base_url)
        needs_token = bool(request.state.caller.name or service.settings.token)
        was_tuning = run.status == "cancelled" and any(each.trials for each in run.tuning)
        context |= {
            "previous": _run_before(service, run),
            "command": reproduce.command(service, run, spec),
            "api_call": reproduce.api_call(run, spec, server, needs_token=needs_token),
            "best_so_far": was_tuning and _follow_up(run, as_typed(spec.with_records_only())),
        }
    return page(request, "run.html", 200, **context)


@router.get("/result.csv")
def download_csv(service: TheService, run_id: int) -> Response:
    # With the mark by which Excel knows UTF-8.
    return _attached(
        "result.csv", as_csv(service.runs.result(run_id)).encode("utf-8-sig"), "text/csv"
    )


@router.get("/result.md")
def download_markdown(service: TheService, run_id: int) -> Response:
    return _attached(
        "result.md", markdown_summary(service.runs.result(run_id), ()), "text/markdown"
    )


@router.get("/report.html")
def download_report(service: TheService, run_id: int) -> Response:
    # An attachment, since this server's content security policy forbids its inline scripts.
    return _attached("report.html", render_report(service.runs.result(run_id)), "text/html")


def _attached(filename: str, content: str | bytes, media_type: str) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{filename}"'}
    return Response(content, headers=headers, media_type=media_type)


def _follow_up(run: Run, spec: Mapping[str, Any]) -> dict[str, Any]:
    """The body of POST /runs for a remedy, which is found by the same labels and commit."""
    labels = {name: value for name, value in run.labels.items() if name != CONFIRMS}
    return reproduce.new_run_like(run, spec) | {"commit": run.commit, "labels": labels}


def _arrived(run: Run) -> list[RunJob]:
    return [x for x in run.jobs if x.kind in ("build", "measure") and x.status == "succeeded"]


def _version(run: Run) -> str:
    """It changes whenever there is more to show."""
    if run.has_ended:
        return f"ended {zlib.crc32(run.model_dump_json().encode())}"
    return "earlier" if run.has_result else f"{len(_arrived(run))} jobs"


def _result_to_show(service: Service, run: Run) -> Result | None:
    if run.has_result:
        return service.runs.result(run.id)
    if _arrived(run):
        # Concluding may be the very thing that failed, and the page must still say so.
        try:
            return service.runs.result_so_far(run.id)
        except Exception:
            log.exception("Run %d could not be concluded so far.", run.id)
    return None


def _target_to_show(result: Result, wanted: str | None) -> str | None:
    measured = [each.id for each in result.targets if each.status == "ok"]
    if wanted in measured:
        return wanted
    return result.recommendation.target if result.recommendation else next(iter(measured), None)


def _for_its_uploader(service: Service, run: Run, viewer: str | None) -> list[str]:
    """The form has left for this page before its own warning could be read."""
    if viewer is None or service.uploads.model(run.model_id).owner != viewer:
        return []
    return service.schedules.following(run.model_name, not_of=viewer)


def _run_before(service: Service, run: Run) -> RunSummary | None:
    wanted = RunQuery(cursor=run.id - 1, limit=1, model_name=run.model_name, status=["succeeded"])
    return next(iter(service.runs.listed(wanted).items), None)


def _statuses_in(result: Result | None) -> set[str]:
    """A target that was skipped counts as failed, since a worker for it may have come."""
    if result is None:
        return set()
    timed = {each.status for variant in result.variants for each in variant.measurements}
    return {*timed, *("failed" for target in result.targets if target.status != "ok")}
