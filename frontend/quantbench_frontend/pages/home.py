"""/: the form that starts a run, beside what is running, what regressed and what finished."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from fastapi import APIRouter, Request
from fastapi.responses import RedirectResponse, Response

from quantbench.analysis.regressions.judge import ACTIVE
from quantbench.errors import NotFound
from quantbench.extras import how_to_add
from quantbench.inputs.pictures import PRESETS as PICTURE_PRESETS
from quantbench.protocol.progress import Progress
from quantbench.protocol.resources import ENDED, Run, RunQuery
from quantbench.schema.options.metrics import METRIC_NAMES
from quantbench.schema.options.targets import is_for_gpus
from quantbench.schema.spec import DECODER_VARIANTS, DEFAULT_VARIANTS, GPU_VARIANTS, Spec
from quantbench.server.api.parameters import TheService
from quantbench.server.service import Service
from quantbench.server.uploads import Offered, UploadT
from quantbench_frontend.pages.inventory import newest_and, online_workers
from quantbench_frontend.pages.response import page
from quantbench_frontend.run_form import fields_of, offer_of

router = APIRouter()

_LISTED = 5


@dataclass
class Example:
    """The built-in example, from the server's start until it has a run of its own to show."""

    progress: Progress | None = None
    failure: str | None = None

    def report(self, progress: Progress) -> None:
        self.progress = progress


@router.get("/")
def home(
    request: Request,
    service: TheService,
    model: int | None = None,
    data: int | None = None,
    variant: int | None = None,
    again: int | None = None,
    cursor: int | None = None,
) -> Response:
    """The form starts with the uploads `model`, `data` and `variant`, or as the run `again` was."""
    if cursor is not None:  # links to older runs once led here
        return RedirectResponse(f"/runs?cursor={cursor}")
    workers, earlier = online_workers(service), None if again is None else service.runs.get(again)
    offer, uploads = offer_of(workers), service.uploads
    chosen = {"model": model, "data": data, "calibration": None}
    if earlier:
        chosen = {name: getattr(earlier, f"{name}_id") for name in chosen}
        spec = service.runs.spec_of(earlier.id)
    else:
        usual_first = sorted(offer.runtimes, key=lambda name: name not in Spec().runtimes)
        spec = Spec().model_copy(update={"runtimes": tuple(usual_first[:1])})
    example = replace(request.app.state.example)  # first, since it gives way to its run
    unended = service.runs.listed(
        RunQuery(limit=_LISTED, status=["queued", "running"], sort="oldest")
    )
    return page(
        request,
        "home.html",
        earlier=earlier,
        chosen=chosen | {"variant": variant},
        models=_with_chosen(uploads.models_to_offer(), uploads.model, chosen["model"], variant),
        datasets=_with_chosen(
            uploads.datasets_to_offer(), uploads.dataset, chosen["data"], chosen["calibration"]
        ),
        offer=offer,
        add_finetuning=how_to_add("finetune"),
        example=example,
        usual_variants=DEFAULT_VARIANTS,
        decoder_variants=DECODER_VARIANTS,
        gpu_variants=GPU_VARIANTS,
        gpu_runtimes=list(filter(is_for_gpus, offer.runtimes)),
        fields=fields_of(spec, offer),
        usual_fields=fields_of(Spec(), offer),
        picture_presets=PICTURE_PRESETS,
        metrics=METRIC_NAMES,
        has_workers=bool(workers),
        running=_with_jobs(service, [each.id for each in unended.items]),
        more_running=unended.next is not None,
        finished=service.runs.listed(RunQuery(limit=_LISTED, status=[*ENDED])).items,
        alerts=service.alerts.listed(None, _LISTED, ACTIVE),
        is_watching=bool(service.schedules.listed(None, 1).items),
    )


def _with_chosen(
    offered: Offered[UploadT], find: Callable[[int], UploadT], *ids: int | None
) -> Offered[UploadT]:
    every = newest_and([*offered.used, *offered.others], find, *ids)
    return Offered(offered.used, every[len(offered.used) :])


def _with_jobs(service: Service, ids: Sequence[int]) -> list[Run]:
    runs = []
    for each in ids:
        with suppress(NotFound):  # cancelled and deleted since it was listed
            runs.append(service.runs.get(each))
    return runs
