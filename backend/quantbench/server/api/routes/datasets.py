"""/datasets: the samples that users have uploaded."""

from http import HTTPStatus

from fastapi import APIRouter, Request

from quantbench.protocol.resources import PAGE_SIZE, Page, StoredDataset
from quantbench.server.api.bodies import FILE_BODY, receive_upload
from quantbench.server.api.parameters import Cursor, Limit, Search, TheCaller, TheService

router = APIRouter(prefix="/datasets", tags=["datasets"])


@router.post("", status_code=HTTPStatus.CREATED, openapi_extra=FILE_BODY)
async def upload_dataset(
    request: Request, service: TheService, name: str = "", filename: str = ""
) -> StoredDataset:
    """The name defaults to the filename's stem. A name used again makes a new version."""
    return await receive_upload(
        request, service, name, filename or "data.npz", service.uploads.add_dataset
    )


@router.get("")
def list_datasets(
    service: TheService, cursor: Cursor = None, limit: Limit = PAGE_SIZE, q: Search = ""
) -> Page[StoredDataset]:
    return service.uploads.datasets(cursor, limit, q)


@router.get("/{dataset_id}")
def get_dataset(service: TheService, dataset_id: int) -> StoredDataset:
    return service.uploads.dataset(dataset_id)


@router.delete("/{dataset_id}", status_code=HTTPStatus.NO_CONTENT)
def delete_dataset(service: TheService, caller: TheCaller, dataset_id: int) -> None:
    """Answers 409 while a run uses it."""
    service.uploads.delete_dataset(dataset_id, caller)
