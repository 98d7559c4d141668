"""/models: the models that users have uploaded."""

from http import HTTPStatus

from fastapi import APIRouter, Request

from quantbench.api.bodies import FILE_BODY, receive_upload
from quantbench.api.parameters import Cursor, Limit, TheService
from quantbench.resources import Page, StoredModel
from quantbench.service import PAGE_SIZE

router = APIRouter(prefix="/models", tags=["models"])


@router.post("", status_code=HTTPStatus.CREATED, openapi_extra=FILE_BODY)
async def upload_model(
    request: Request, service: TheService, name: str = "", filename: str = ""
) -> StoredModel:
    """The name defaults to the filename's stem. A name used again makes a new version."""
    return await receive_upload(request, service, name, filename or "model.onnx", service.add_model)


@router.get("")
def list_models(
    service: TheService, cursor: Cursor = None, limit: Limit = PAGE_SIZE
) -> Page[StoredModel]:
    return service.models(cursor, limit)


@router.get("/{model_id}")
def get_model(service: TheService, model_id: int) -> StoredModel:
    return service.model(model_id)
