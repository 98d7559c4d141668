"""/models: the models that users have uploaded."""

from functools import partial
from http import HTTPStatus

from anyio import to_thread
from fastapi import APIRouter, Request

from quantbench.protocol.resources import PAGE_SIZE, Page, StoredModel, UploadedModel
from quantbench.schema.options.hub import HubReference
from quantbench.server.api.bodies import FILE_BODY, checked, receive_upload
from quantbench.server.api.checks import run_check
from quantbench.server.api.parameters import Cursor, Limit, Search, TheCaller, TheService
from quantbench.server.service import Service

router = APIRouter(prefix="/models", tags=["models"])


@router.post("", status_code=HTTPStatus.CREATED, openapi_extra=FILE_BODY)
async def upload_model(
    request: Request, service: TheService, name: str = "", filename: str = ""
) -> UploadedModel:
    """The name defaults to the filename's stem. A name used again makes a new version."""
    model = await receive_upload(
        request, service, name, filename or "model.onnx", service.uploads.add_model
    )
    return await to_thread.run_sync(_with_warnings, service, model)


@router.post("/hub", status_code=HTTPStatus.CREATED)
async def fetch_model(
    request: Request, service: TheService, caller: TheCaller, reference: str, name: str = ""
) -> UploadedModel:
    """Have the server download `hf:NAME[@REVISION]` from the Hugging Face hub."""
    reference = checked("reference", reference.strip())
    name = checked("name", name.strip() or HubReference.parse(reference).name)
    fetch = partial(service.uploads.add_hub_model, reference, name, caller.name)
    return await to_thread.run_sync(_with_warnings, service, await run_check(request, fetch))


@router.get("")
def list_models(
    service: TheService, cursor: Cursor = None, limit: Limit = PAGE_SIZE, q: Search = ""
) -> Page[StoredModel]:
    return service.uploads.models(cursor, limit, q)


@router.get("/{model_id}")
def get_model(service: TheService, model_id: int) -> StoredModel:
    return service.uploads.model(model_id)


@router.delete("/{model_id}", status_code=HTTPStatus.NO_CONTENT)
def delete_model(service: TheService, caller: TheCaller, model_id: int) -> None:
    """Answers 409 while a run uses it."""
    service.uploads.delete_model(model_id, caller)


def _with_warnings(service: Service, model: StoredModel) -> UploadedModel:
    warnings = service.schedules.following(model.name, not_of=model.owner)
    return UploadedModel(**dict(model), warnings=tuple(warnings) or None)
