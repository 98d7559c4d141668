"""/imports: other tools' configurations, turned into specs. Nothing is stored."""

from anyio import to_thread
from fastapi import APIRouter, Request

from quantbench.api.bodies import FILE_BODY, chunks
from quantbench.importers.quark import Imported, import_quark
from quantbench.spec_reader import MAX_SPEC_BYTES

router = APIRouter(prefix="/imports", tags=["imports"])


@router.post("/quark", openapi_extra=FILE_BODY)
async def import_quark_configuration(request: Request) -> Imported:
    """The body is JSON, YAML, a preset's name, or pasted Python, which is never run."""
    body = chunks(request, MAX_SPEC_BYTES, "Send only the configuration.")
    return await to_thread.run_sync(import_quark, b"".join([chunk async for chunk in body]))
