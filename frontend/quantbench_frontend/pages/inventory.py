"""/models and /workers: what has been uploaded, and what is there to run it on."""

from collections.abc import Callable, Sequence

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from quantbench.protocol.resources import RunSummary, Worker
from quantbench.server.api.parameters import Search, TheService
from quantbench.server.service import Service
from quantbench.server.uploads import UploadT
from quantbench_frontend.pages.response import page

router = APIRouter()

_LARGEST_FLEET = 1000


@router.get("/models")
def list_uploads(
    request: Request,
    service: TheService,
    cursor: int | None = None,
    data_cursor: int | None = None,
    q: Search = "",
) -> HTMLResponse:
    models, datasets = (
        service.uploads.models(cursor, q=q),
        service.uploads.datasets(data_cursor, q=q),
    )
    return page(request, "models.html", models=models, datasets=datasets)


@router.get("/models/{model_id}")
def show_model(request: Request, service: TheService, model_id: int) -> HTMLResponse:
    return page(request, "model.html", model=service.uploads.model(model_id))


@router.get("/workers")
def list_workers(request: Request, service: TheService, cursor: int | None = None) -> HTMLResponse:
    return page(
        request, "workers.html", workers=service.fleet.workers(cursor), queue=service.fleet.queue()
    )


def online_workers(service: Service) -> list[Worker]:
    return [worker for worker in service.fleet.workers(limit=_LARGEST_FLEET).items if worker.online]


def wait_in_vain(service: Service, runs: Sequence[RunSummary]) -> bool:
    """Whether any of these runs needs a worker, and none is online."""
    return any(not each.has_ended for each in runs) and not online_workers(service)


def newest_and(
    newest: Sequence[UploadT], find: Callable[[int], UploadT], *ids: int | None
) -> list[UploadT]:
    """The uploads that a form offers: the newest, and the chosen ones however old."""
    missing = {each for each in ids if each is not None} - {each.id for each in newest}
    return [*newest, *map(find, sorted(missing))]
