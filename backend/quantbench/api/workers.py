"""/workers: who does the work, and what each can run."""

from fastapi import APIRouter

from quantbench.api.parameters import Cursor, Limit, TheService
from quantbench.resources import Page, Worker
from quantbench.service import PAGE_SIZE

router = APIRouter(prefix="/workers", tags=["workers"])


@router.get("")
def list_workers(
    service: TheService, cursor: Cursor = None, limit: Limit = PAGE_SIZE
) -> Page[Worker]:
    return service.workers(cursor, limit)
