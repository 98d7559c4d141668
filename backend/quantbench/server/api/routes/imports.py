"""/imports: other tools' configurations, turned into specs. Nothing is stored."""

from anyio import to_thread
from fastapi import APIRouter, Request

from quantbench.importers import Imported
from quantbench.importers.gaudi import import_gaudi
from quantbench.importers.quark.recipe import import_quark
from quantbench.schema.spec_reader import MAX_SPEC_BYTES, read_spec
from quantbench.server.api.bodies import FILE_BODY, chunks

router = APIRouter(prefix="/imports", tags=["imports"])


@router.post("/quark", openapi_extra=FILE_BODY)
async def import_quark_configuration(request: Request) -> Imported:
    """The body is JSON, YAML, a preset's name, or pasted Python, which is never run."""
    return await to_thread.run_sync(import_quark, await _body(request))


@router.post("/gaudi", openapi_extra=FILE_BODY)
async def import_gaudi_configuration(request: Request) -> Imported:
    """The body is a gaudi_config.json, with the old keys or the present ones."""
    return await to_thread.run_sync(import_gaudi, await _body(request))


@router.post("/spec", openapi_extra=FILE_BODY)
async def import_spec(request: Request) -> Imported:
    """The body is a spec as YAML or JSON. The answer has the keys that it sets."""
    spec = await to_thread.run_sync(read_spec, await _body(request))
    return Imported(
        spec=spec.model_dump(mode="json", exclude_unset=True), not_honoured={}, notes=()
    )


async def _body(request: Request) -> bytes:
    body = chunks(request, MAX_SPEC_BYTES, "Send only the configuration.")
    return b"".join([chunk async for chunk in body])
