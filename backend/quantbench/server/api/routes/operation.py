"""For whoever runs the service: health, readiness, metrics and the clean-up."""

import logging
from collections.abc import Callable
from http import HTTPStatus

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from quantbench.errors import QuantbenchError
from quantbench.protocol.resources import Cleaned
from quantbench.server.api.parameters import FOR_ADMINS, TheService
from quantbench.server.db.engine import DATABASE_AWAY, gist_of
from quantbench.storage.disks import disk_full_at, full_folder

log = logging.getLogger(__name__)

router = APIRouter(tags=["operation"])


@router.get("/healthz")
async def health() -> dict[str, str]:
    """Whether this process answers."""
    return {"status": "ok"}


@router.get("/readyz")
def readiness(service: TheService, response: Response) -> dict[str, str]:
    """Answers 503 while the database, the broker or the store is away, or a disk is full."""
    parts = service.installation
    checks = {
        "database": parts.database.check,
        "broker": parts.broker.check,
        "store": parts.store.check,
    }
    states = {name: "ok" if _passes(check) else "away" for name, check in checks.items()}
    if folder := full_folder():  # which only the log names, since anyone may ask here
        log.warning("Not ready: %s", disk_full_at(folder).cause)
        states["disk"] = "full"
    if set(states.values()) != {"ok"}:
        response.status_code = HTTPStatus.SERVICE_UNAVAILABLE
    return states


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(request: Request) -> Response:
    """For Prometheus."""
    return Response(generate_latest(request.app.state.registry), media_type=CONTENT_TYPE_LATEST)


@router.post("/api/v1/cleanup", dependencies=FOR_ADMINS)
def clean_up(service: TheService) -> Cleaned:
    """Delete the stored files that nothing uses. It is safe beside running jobs."""
    return service.installation.artifacts.clean_up()


def _passes(check: Callable[[], object]) -> bool:
    try:
        check()
    except (QuantbenchError, OSError, *DATABASE_AWAY) as error:
        log.warning("Not ready: %s", gist_of(error))
        return False
    return True
