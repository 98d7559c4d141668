"""/: the form that starts a run, beside what is running, what regressed and what finished."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated, Any, TypeVar

from anyio import to_thread
from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse
from pydantic import Field

from quantbench.analysis.history.judge import ACTIVE
from quantbench.api.bodies import read_json
from quantbench.api.parameters import TheService
from quantbench.errors import BadInput, NotFound
from quantbench.reading.pictures import PRESETS as PICTURE_PRESETS
from quantbench.record import Record
from quantbench.resources import ENDED, Run, Sought, Upload
from quantbench.result import METRIC_NAMES
from quantbench.service import Service
from quantbench.spec import DEFAULT_VARIANTS, Spec
from quantbench.spec_reader import as_typed, as_yaml, read_spec
from quantbench_frontend import wording
from quantbench_frontend.pages.inventory import online_workers
from quantbench_frontend.pages.response import page
from quantbench_frontend.run_form import blaming, fields_of, offer_of, spec_of

router = APIRouter()

UploadT = TypeVar("UploadT", bound=Upload)

_LISTED = 5


@router.get("/")
def home(
    request: Request, service: TheService, model: int | None = None, again: int | None = None
) -> HTMLResponse:
    """The form starts with the upload `model`, or with all the settings of the run `again`."""
    workers, earlier = online_workers(service), None if again is None else service.run(again)
    offer = offer_of(workers)
    chosen = {"model": model, "data": None, "calibration": None}
    if earlier:
        chosen = {name: getattr(earlier, f"{name}_id") for name in chosen}
        spec = service.spec_of(earlier.id)
    else:
        usual_first = sorted(offer.runtimes, key=lambda name: name not in Spec().runtimes)
        spec = Spec().model_copy(update={"runtimes": tuple(usual_first[:1])})
    unended = service.runs(limit=_LISTED, status=["queued", "running"], sort="oldest")
    return page(
        request,
        "home.html",
        earlier=earlier,
        chosen=chosen,
        models=_with(service.models().items, service.model, chosen["model"]),
        datasets=_with(
            service.datasets().items, service.dataset, chosen["data"], chosen["calibration"]
        ),
        offer=offer,
        usual_variants=DEFAULT_VARIANTS,
        fields=fields_of(spec, offer),
        picture_presets=PICTURE_PRESETS,
        metrics=METRIC_NAMES,
        has_workers=bool(workers),
        running=_with_jobs(service, [each.id for each in unended.items]),
        more_running=unended.next is not None,
        finished=service.runs(limit=_LISTED, status=ENDED).items,
        alerts=service.alerts.listed(None, _LISTED, ACTIVE),
        is_watching=bool(service.schedules.listed(None, 1).items),
    )


class Draft(Record):
    """The form as it stands: its fields or, while it is switched to that, its YAML."""

    fields: dict[str, str | list[str]] = {}
    yaml: str | None = None
    model_name: Sought | None = None
    model_bytes: Annotated[int, Field(ge=0, le=2**60)] | None = None


@router.post("/draft")
async def read_draft(request: Request, service: TheService) -> dict[str, Any]:
    """Give it in all its forms. A mistake is no failure, since this is asked as the user types."""
    return await to_thread.run_sync(_read_draft, service, await read_json(request, Draft))


def _read_draft(service: Service, draft: Draft) -> dict[str, Any]:
    try:
        if draft.yaml is None:
            spec = spec_of(draft.fields)
        else:
            with blaming("yaml"):
                spec = read_spec(draft.yaml)
    except BadInput as error:
        field = getattr(error, "field", None)
        return {"problem": {"cause": error.cause, "remedy": error.remedy, "field": field}}
    estimate = service.estimate(spec.with_implied_variants(), draft.model_bytes, draft.model_name)
    return {
        "spec": as_typed(spec),
        "yaml": as_yaml(as_typed(spec)),
        "fields": fields_of(spec, offer_of(online_workers(service))),
        "estimate": wording.estimate(estimate),
    }


def _with(
    newest: Sequence[UploadT], find: Callable[[int], UploadT], *ids: int | None
) -> list[UploadT]:
    """The newest uploads, and these too."""
    missing = {each for each in ids if each is not None} - {each.id for each in newest}
    return [*newest, *map(find, sorted(missing))]


def _with_jobs(service: Service, ids: Sequence[int]) -> list[Run]:
    runs = []
    for each in ids:
        with suppress(NotFound):  # cancelled and deleted since it was listed
            runs.append(service.run(each))
    return runs
