"""/runs: start a run, follow it, cancel it, and fetch what it made."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import partial
from http import HTTPStatus
from pathlib import PurePosixPath
from typing import Annotated, Any

import anyio
from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import FileResponse, PlainTextResponse, StreamingResponse
from fastapi.sse import EventSourceResponse
from pydantic import Field

from quantbench.bundle.choice import choose
from quantbench.bundle.contents import Format, bundle_of
from quantbench.bundle.writing import zipped
from quantbench.errors import BadInput
from quantbench.protocol.resources import Page, Preview, Run, RunQuery, RunSummary
from quantbench.schema.options.tags import Annotations, Tags
from quantbench.schema.result import Result
from quantbench.schema.spec_reader import parse_spec
from quantbench.server.api.bodies import json_body, read_json
from quantbench.server.api.checks import run_check
from quantbench.server.api.parameters import IdempotencyKey, TheCaller, TheService

router = APIRouter(prefix="/runs", tags=["runs"])


class NewRun(Tags):
    model_id: int
    data_id: int | None = None
    calibration_id: int | None = None
    spec: Any = Field(default=None, description="The same object as in a spec file.")


_NEW_RUN_BODY = json_body(NewRun)


async def _read_new_run(request: Request) -> NewRun:
    return await read_json(request, NewRun)


@router.post("", status_code=HTTPStatus.CREATED, openapi_extra=_NEW_RUN_BODY)
def start_run(
    service: TheService,
    caller: TheCaller,
    new: Annotated[NewRun, Depends(_read_new_run)],
    idempotency_key: IdempotencyKey = None,
) -> Run:
    """A request that repeats an `Idempotency-Key` gets the run that the first one started."""
    ids = new.model_id, new.data_id, new.calibration_id
    return service.runs.start(
        parse_spec(new.spec),
        *ids,
        owner=caller.name,
        idempotency_key=idempotency_key,
        tags=Tags(commit=new.commit, labels=new.labels),
    )


@router.post("/preview", openapi_extra=_NEW_RUN_BODY)
async def preview_run(
    request: Request, service: TheService, new: Annotated[NewRun, Depends(_read_new_run)]
) -> Preview:
    """The first samples as that run would give them to the model. Nothing is started."""
    if new.data_id is None:
        raise BadInput("There is no data to preview.", "Give a data_id.")
    arguments = parse_spec(new.spec), new.model_id, new.data_id
    return await run_check(request, lambda: service.uploads.preview(*arguments))


@router.get("")
def list_runs(service: TheService, wanted: Annotated[RunQuery, Query()]) -> Page[RunSummary]:
    return service.runs.listed(wanted)


@router.get("/{run_id}")
def get_run(service: TheService, run_id: int) -> Run:
    return service.runs.get(run_id)


@router.patch("/{run_id}", openapi_extra=json_body(Annotations))
async def annotate_run(
    request: Request, service: TheService, caller: TheCaller, run_id: int
) -> Run:
    """Change its labels or its note."""
    changes = await read_json(request, Annotations)
    return await anyio.to_thread.run_sync(service.runs.annotate, run_id, changes, caller)


@router.get("/{run_id}/events", response_class=EventSourceResponse)
async def follow_run(request: Request, run: Annotated[Run, Depends(get_run)]) -> AsyncIterator[Run]:
    """Each event is the whole run: as it is now, then after each change, until it has ended."""
    async with aclosing(request.app.state.events.follow(run)) as changes:
        async for each in changes:
            yield each


@router.post("/{run_id}/cancel")
def cancel_run(service: TheService, caller: TheCaller, run_id: int) -> Run:
    return service.runs.cancel(run_id, caller)


@router.post("/{run_id}/retry")
def retry_run(
    service: TheService,
    caller: TheCaller,
    run_id: int,
    job: Annotated[list[int] | None, Query()] = None,
) -> Run:
    """Do again what failed, was skipped or was cancelled; or else each `job` that is named."""
    return service.runs.retry(run_id, job or (), caller)


@router.delete("/{run_id}", status_code=HTTPStatus.NO_CONTENT)
def delete_run(service: TheService, caller: TheCaller, run_id: int) -> None:
    service.runs.delete(run_id, caller)


@router.get("/{run_id}/jobs/{job_id}/log", response_class=PlainTextResponse)
def get_log(service: TheService, run_id: int, job_id: int) -> str:
    """Of all its attempts. Times are in UTC."""
    return service.runs.job_log(run_id, job_id)


@router.get("/{run_id}/result")
def get_result(service: TheService, run_id: int) -> Result:
    """Answers 409 until there is one."""
    return service.runs.result(run_id)


@router.get("/{run_id}/result-so-far")
def get_result_so_far(service: TheService, run_id: int) -> Result:
    """Of the jobs that have ended. The targets that are still to come count as skipped."""
    return service.runs.result_so_far(run_id)


@router.get("/{run_id}/tuning-records", response_class=PlainTextResponse)
def download_tuning_records(service: TheService, run_id: int) -> PlainTextResponse:
    """JSON Lines: every trial of the run's tasks, from this run or from any other."""
    headers = {"Content-Disposition": 'attachment; filename="tuning-records.jsonl"'}
    return PlainTextResponse(service.runs.tuning_records(run_id), headers=headers)


@router.get(
    "/{run_id}/bundle",
    response_class=StreamingResponse,
    responses={HTTPStatus.OK.value: {"content": {"application/zip": {}}}},
)
def download_bundle(
    service: TheService,
    run_id: int,
    variant: str | None = None,
    runtime: str | None = None,
    batch_size: Annotated[int | None, Query(ge=1)] = None,
    form: Annotated[Format, Query(alias="format")] = "folder",
) -> StreamingResponse:
    """A zip of the folder that `quantbench export` writes. The defaults are the recommended."""
    choice = choose(service.runs.result(run_id), variant, runtime, batch_size)
    bundle = bundle_of(choice, partial(service.runs.result_file, run_id), form)
    headers = {"Content-Disposition": f'attachment; filename="{bundle.name}.zip"'}
    return StreamingResponse(zipped(bundle), headers=headers, media_type="application/zip")


@router.get("/{run_id}/variants/{filename:path}", response_class=FileResponse)
def download_variant(service: TheService, run_id: int, filename: str) -> FileResponse:
    """Each `file` in a result is relative to its run's URL, and leads here."""
    return FileResponse(
        service.runs.result_file(run_id, f"variants/{filename}"),
        media_type="application/octet-stream",
        filename=PurePosixPath(filename).name,
    )
