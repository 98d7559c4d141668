"""/datasets: the samples that users have uploaded."""

from functools import partial
from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Query, Request

from quantbench.protocol.resources import PAGE_SIZE, Page, StoredDataset
from quantbench.schema.spec_reader import parse_spec
from quantbench.server.api.bodies import FILE_BODY, receive_upload
from quantbench.server.api.parameters import Cursor, Limit, Search, TheCaller, TheService

router = APIRouter(prefix="/datasets", tags=["datasets"])

TableSetting = Annotated[str, Query(description="As in a spec's `table`. Guessed if it is empty.")]


@router.post("", status_code=HTTPStatus.CREATED, openapi_extra=FILE_BODY)
async def upload_dataset(
    request: Request,
    service: TheService,
    name: str = "",
    filename: str = "",
    delimiter: TableSetting = "",
    encoding: TableSetting = "",
    header: TableSetting = "",
) -> StoredDataset:
    """The name defaults to the filename's stem. A name used again makes a new version."""
    given = {"delimiter": delimiter, "encoding": encoding, "header": header}
    table = parse_spec({"table": {key: value for key, value in given.items() if value}}).table
    keep = partial(service.uploads.add_dataset, table=table)
    return await receive_upload(request, service, name, filename or "data.npz", keep)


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
