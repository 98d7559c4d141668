"""/draft: what the form asks as the user types."""

from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, Request
from pydantic import Field

from quantbench.errors import BadInput
from quantbench.protocol.resources import Sought
from quantbench.record import Record
from quantbench.schema.spec_reader import as_typed, as_yaml, read_spec
from quantbench.server.api.bodies import read_json
from quantbench.server.api.parameters import TheService
from quantbench.server.service import Service
from quantbench_frontend import wording
from quantbench_frontend.pages.inventory import online_workers
from quantbench_frontend.run_form import blaming, fields_of, offer_of, spec_of

router = APIRouter()


class FormCheck(Record):
    """The form as it stands: its fields or, while it is switched to that, its YAML."""

    fields: dict[str, str | list[str]] = {}
    yaml: str | None = None
    model_name: Sought | None = None
    model_bytes: Annotated[int, Field(ge=0, le=2**60)] | None = None


@router.post("/draft")
async def read_draft(request: Request, service: TheService) -> dict[str, Any]:
    """Give it in all its forms. A mistake is no failure, since this is asked as the user types."""
    return await to_thread.run_sync(_read_draft, service, await read_json(request, FormCheck))


def _read_draft(service: Service, draft: FormCheck) -> dict[str, Any]:
    try:
        if draft.yaml is None:
            spec = spec_of(draft.fields)
        else:
            with blaming("yaml"):
                spec = read_spec(draft.yaml)
    except BadInput as error:
        field = getattr(error, "field", None)
        return {"problem": {"cause": error.cause, "remedy": error.remedy, "field": field}}
    estimate = service.runs.estimate(
        spec.with_implied_variants(), draft.model_bytes, draft.model_name
    )
    sent = as_typed(spec)
    if draft.yaml is not None:  # what it leaves out is for the model to settle, and no more
        if "variants" not in spec.model_fields_set:
            del sent["variants"]
        if "batch_sizes" in spec.sweep.model_fields_set:
            sent["sweep"] = sent.get("sweep", {}) | {"batch_sizes": spec.sweep.batch_sizes}
    return {
        "spec": sent,
        "yaml": as_yaml(as_typed(spec)),
        "fields": fields_of(spec, offer_of(online_workers(service))),
        "estimate": wording.estimate(estimate),
    }
