"""/workers and /queue: who does the work, what each can run, and what waits for them."""

from fastapi import APIRouter

from quantbench.protocol.resources import PAGE_SIZE, Page, QueuedJob, Worker
from quantbench.server.api.parameters import Cursor, Limit, TheService

router = APIRouter(tags=["workers"])


@router.get("/workers")
def list_workers(
    service: TheService, cursor: Cursor = None, limit: Limit = PAGE_SIZE
) -> Page[Worker]:
    return service.fleet.workers(cursor, limit)


@router.get("/queue")
def list_queued_jobs(
    service: TheService, cursor: Cursor = None, limit: Limit = PAGE_SIZE
) -> Page[QueuedJob]:
    """Oldest first. Users take turns, so that need not be the order in which they start."""
    return service.fleet.queue(cursor, limit)
