"""/draft: what the form asks as the user types."""

from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, Request
from pydantic import Field

from quantbench.errors import BadInput
from quantbench.protocol.resources import Sought
from quantbench.record import Record
from quantbench.schema.spec import MAX_VARIANTS, Spec
from quantbench.schema.spec_reader import as_typed, parse_spec, read_spec
from quantbench.server.api.bodies import read_json
from quantbench.server.api.parameters import TheService
from quantbench.server.service import Service
from quantbench_frontend import wording
from quantbench_frontend.pages.inventory import online_workers
from quantbench_frontend.run_form import (
    blaming,
    fields_of,
    offer_of,
    overridden,
    spec_of,
    variant_name,
)
from quantbench_frontend.yaml_comments import commented, comments_in

router = APIRouter()


class BroughtFile(Record):
    """A variant that was made elsewhere. Until it is uploaded, any id will do."""

    name: str
    model_id: int = 0


class FormCheck(Record):
    """The form as it stands: its fields or, while it is switched to that, its YAML."""

    fields: dict[str, str | list[str]] = {}
    yaml: str | None = None
    hidden_yaml: str = ""  # as it was last shown, for its comments
    brought: tuple[BroughtFile, ...] = Field(default=(), max_length=MAX_VARIANTS)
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
            comments = comments_in(draft.hidden_yaml, str(draft.fields.get("further", "")))
        else:
            with blaming("yaml"):
                spec = read_spec(draft.yaml)
            comments = comments_in(draft.yaml)
        written, names = _written(spec), [each.name for each in spec.variants]
        brought = []
        for each in draft.brought:
            names.append(variant_name(each.name, names))
            brought.append({"name": names[-1], "model_id": each.model_id})
        sent = written | {"variants": written.get("variants", []) + brought} if brought else written
        whole = parse_spec(sent).with_implied_variants()
        fields = fields_of(spec, offer_of(online_workers(service)), draft.fields, comments)
    except BadInput as error:
        field = getattr(error, "field", None)
        return {"problem": {"cause": error.cause, "remedy": error.remedy, "field": field}}
    estimate = service.runs.estimate(whole, draft.model_bytes, draft.model_name)
    return {
        "spec": sent,
        "brought": [each["name"] for each in brought],
        "yaml": commented(written, comments),
        "fields": fields,
        "overridden": overridden(draft.fields) if draft.yaml is None else {},
        "estimate": wording.estimate(estimate),
    }


def _written(spec: Spec) -> dict[str, Any]:
    """Two defaults depend on the model, so those keys are there exactly if the user gave them."""
    written = as_typed(spec)
    if "variants" not in spec.model_fields_set:
        del written["variants"]
    if "batch_sizes" in spec.sweep.model_fields_set:
        sizes = {"batch_sizes": list(spec.sweep.batch_sizes)}
        written["sweep"] = sizes | written.get("sweep", {})
    return written
