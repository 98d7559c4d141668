"""/runs: start a run, follow it, cancel it, and fetch what it made."""

from collections.abc import AsyncIterator
from http import HTTPStatus
from pathlib import PurePosixPath
from typing import Annotated, Any

import anyio
from fastapi import APIRouter, Depends, Request
from fastapi.responses import FileResponse
from fastapi.sse import EventSourceResponse
from pydantic import Field, ValidationError

from quantbench.api.bodies import CHECKS_AT_ONCE, chunks
from quantbench.api.parameters import Cursor, Limit, TheService
from quantbench.errors import BadInput, suggest
from quantbench.record import Written
from quantbench.resources import Page, Preview, Run, RunSummary
from quantbench.result import Result
from quantbench.service import PAGE_SIZE
from quantbench.spec_reader import MAX_SPEC_BYTES, parse_spec

router = APIRouter(prefix="/runs", tags=["runs"])

_SECONDS_BETWEEN_LOOKS = 0.5


class NewRun(Written):
    model_id: int
    data_id: int | None = None
    calibration_id: int | None = None
    spec: Any = Field(default=None, description="The same object as in a spec file.")


_NEW_RUN_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/json": {"schema": NewRun.model_json_schema()}},
    }
}


async def _read_new_run(request: Request) -> NewRun:
    # Not left to FastAPI, whose size limit does not answer with a problem document.
    body = chunks(request, MAX_SPEC_BYTES, "Upload files to /models and /datasets.")
    try:
        return NewRun.model_validate_json(b"".join([chunk async for chunk in body]))
    except ValidationError as error:
        raise _explain(error) from error


def _explain(error: ValidationError) -> BadInput:
    # A misspelt key is also a missing one, and the spelling is the more useful to hear about.
    first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    if not first["loc"]:
        return BadInput(
            f"The body is not a JSON object ({first['msg']}).", 'Send one such as {"model_id": 1}.'
        )
    key = str(first["loc"][0])
    if first["type"] == "extra_forbidden":
        return BadInput(f"A run has no key '{key:.60}'.", suggest(key, NewRun.model_fields))
    if first["type"] == "missing":
        return BadInput(f"The body lacks '{key}'.", "Give the id that the upload answered with.")
    return BadInput(f"'{key}' cannot be {first['input']!r:.60}.", f"{first['msg']}.")


@router.post("", status_code=HTTPStatus.CREATED, openapi_extra=_NEW_RUN_BODY)
def start_run(service: TheService, new: Annotated[NewRun, Depends(_read_new_run)]) -> Run:
    return service.start_run(parse_spec(new.spec), new.model_id, new.data_id, new.calibration_id)


@router.post("/preview", openapi_extra=_NEW_RUN_BODY)
async def preview_run(
    service: TheService, new: Annotated[NewRun, Depends(_read_new_run)]
) -> Preview:
    """The first samples as that run would give them to the model. Nothing is started."""
    if new.data_id is None:
        raise BadInput("There is no data to preview.", "Give a data_id.")
    arguments = parse_spec(new.spec), new.model_id, new.data_id
    return await anyio.to_thread.run_sync(service.preview, *arguments, limiter=CHECKS_AT_ONCE)


@router.get("")
def list_runs(
    service: TheService, cursor: Cursor = None, limit: Limit = PAGE_SIZE
) -> Page[RunSummary]:
    return service.runs(cursor, limit)


@router.get("/{run_id}")
def get_run(service: TheService, run_id: int) -> Run:
    return service.run(run_id)


@router.get("/{run_id}/events", response_class=EventSourceResponse)
async def follow_run(
    request: Request, service: TheService, run: Annotated[Run, Depends(get_run)]
) -> AsyncIterator[Run]:
    """Each event is the whole run: as it is now, then after each change, until it has ended."""
    yield run
    while not (run.has_ended or request.app.state.stopping.is_set()):
        await anyio.sleep(_SECONDS_BETWEEN_LOOKS)
        before, run = run, await anyio.to_thread.run_sync(service.run, run.id)
        if run != before:
            yield run


@router.post("/{run_id}/cancel")
def cancel_run(service: TheService, run_id: int) -> Run:
    return service.cancel_run(run_id)


@router.get("/{run_id}/result")
def get_result(service: TheService, run_id: int) -> Result:
    """Answers 409 until there is one."""
    return service.result(run_id)


@router.get("/{run_id}/variants/{filename:path}", response_class=FileResponse)
def download_variant(service: TheService, run_id: int, filename: str) -> FileResponse:
    """Each `file` in a result is relative to its run's URL, and leads here."""
    return FileResponse(
        service.result_file(run_id, f"variants/{filename}"),
        media_type="application/octet-stream",
        filename=PurePosixPath(filename).name,
    )
