"""/alerts, and for admins /destinations and /deliveries."""

from http import HTTPStatus
from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Query, Request

from quantbench.analysis.regressions.judge import AlertState
from quantbench.protocol.monitoring import (
    AddedDestination,
    Alert,
    Delivery,
    Destination,
    NewDestination,
)
from quantbench.protocol.resources import PAGE_SIZE, Page
from quantbench.server.api.bodies import json_body, read_json
from quantbench.server.api.parameters import (
    FOR_ADMINS,
    Cursor,
    Limit,
    Search,
    TheCaller,
    TheService,
)

router = APIRouter(tags=["alerts"])
_for_admins = APIRouter(dependencies=FOR_ADMINS)


@router.get("/alerts")
def list_alerts(
    service: TheService,
    cursor: Cursor = None,
    limit: Limit = PAGE_SIZE,
    state: Annotated[list[AlertState] | None, Query()] = None,
    schedule_id: int | None = None,
    q: Search = "",
) -> Page[Alert]:
    return service.alerts.listed(cursor, limit, state or (), schedule_id, q)


@router.get("/alerts/{alert_id}")
def get_alert(service: TheService, alert_id: int) -> Alert:
    return service.alerts.get(alert_id)


@router.post("/alerts/{alert_id}/acknowledge")
def acknowledge_alert(service: TheService, caller: TheCaller, alert_id: int) -> Alert:
    return service.alerts.acknowledge(alert_id, caller)


@router.post("/alerts/{alert_id}/accept")
def accept_alert(service: TheService, caller: TheCaller, alert_id: int) -> Alert:
    """Make its figures the new baseline."""
    return service.alerts.accept(alert_id, caller)


@_for_admins.post(
    "/destinations", status_code=HTTPStatus.CREATED, openapi_extra=json_body(NewDestination)
)
async def add_destination(request: Request, service: TheService) -> AddedDestination:
    """A webhook's `secret` is told only now."""
    return await to_thread.run_sync(
        service.destinations.add, await read_json(request, NewDestination)
    )


@_for_admins.get("/destinations")
def list_destinations(
    service: TheService, cursor: Cursor = None, limit: Limit = PAGE_SIZE
) -> Page[Destination]:
    return service.destinations.listed(cursor, limit)


@_for_admins.delete("/destinations/{destination_id}", status_code=HTTPStatus.NO_CONTENT)
def delete_destination(service: TheService, destination_id: int) -> None:
    service.destinations.remove(destination_id)


@_for_admins.post("/destinations/{destination_id}/test", status_code=HTTPStatus.NO_CONTENT)
def send_test(service: TheService, destination_id: int) -> None:
    service.destinations.send_test(destination_id)


@_for_admins.get("/deliveries")
def list_deliveries(
    service: TheService, cursor: Cursor = None, limit: Limit = PAGE_SIZE
) -> Page[Delivery]:
    return service.destinations.deliveries(cursor, limit)


router.include_router(_for_admins)
