"""/schedules: runs that repeat, and their history."""

from http import HTTPStatus

from anyio import to_thread
from fastapi import APIRouter, Request

from quantbench.protocol.monitoring import (
    HistoryEntry,
    NewSchedule,
    Schedule,
    ScheduleChange,
    Triggered,
)
from quantbench.protocol.resources import PAGE_SIZE, Page
from quantbench.server.api.bodies import json_body, read_json
from quantbench.server.api.parameters import (
    Cursor,
    IdempotencyKey,
    Limit,
    Search,
    TheCaller,
    TheService,
)

router = APIRouter(prefix="/schedules", tags=["schedules"])


@router.post("", status_code=HTTPStatus.CREATED, openapi_extra=json_body(NewSchedule))
async def add_schedule(
    request: Request, service: TheService, caller: TheCaller, idempotency_key: IdempotencyKey = None
) -> Schedule:
    """A request that is repeated with its `Idempotency-Key` gets the first one's schedule."""
    new = await read_json(request, NewSchedule)
    return await to_thread.run_sync(
        service.schedules.add, new, caller.name, new.baseline_run_id, idempotency_key
    )


@router.get("")
def list_schedules(
    service: TheService, cursor: Cursor = None, limit: Limit = PAGE_SIZE, q: Search = ""
) -> Page[Schedule]:
    return service.schedules.listed(cursor, limit, q)


@router.get("/{schedule_id}")
def get_schedule(service: TheService, schedule_id: int) -> Schedule:
    return service.schedules.get(schedule_id)


@router.patch("/{schedule_id}", openapi_extra=json_body(ScheduleChange))
async def change_schedule(
    request: Request, service: TheService, caller: TheCaller, schedule_id: int
) -> Schedule:
    """`{"paused": true}` pauses it."""
    change = await read_json(request, ScheduleChange)
    return await to_thread.run_sync(service.schedules.change, schedule_id, change, caller)


@router.delete("/{schedule_id}", status_code=HTTPStatus.NO_CONTENT)
def delete_schedule(service: TheService, caller: TheCaller, schedule_id: int) -> None:
    """With its history and alerts. Its runs stay."""
    service.schedules.remove(schedule_id, caller)


@router.post("/{schedule_id}/trigger")
def trigger_schedule(
    service: TheService, caller: TheCaller, schedule_id: int, idempotency_key: IdempotencyKey = None
) -> Triggered:
    """Run it now, even if it is paused. A repeated `Idempotency-Key` gets the first one's run."""
    return Triggered(run_id=service.schedules.trigger(schedule_id, caller, idempotency_key))


@router.get("/{schedule_id}/history")
def get_history(
    service: TheService, schedule_id: int, cursor: Cursor = None, limit: Limit = PAGE_SIZE
) -> Page[HistoryEntry]:
    """Each run's figures by series, and what had changed since the run before."""
    return service.schedules.history(schedule_id, cursor, limit)
