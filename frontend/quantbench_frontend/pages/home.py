"""/: the form that starts a run, beside the list of runs."""

from collections.abc import Iterable

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from quantbench.api.parameters import TheService
from quantbench.reading.pictures import PRESETS as PICTURE_PRESETS
from quantbench.resources import Worker
from quantbench.result import METRIC_NAMES
from quantbench.spec import Spec
from quantbench.steps import PRESETS
from quantbench_frontend.pages.inventory import online_workers
from quantbench_frontend.pages.response import page

router = APIRouter()

RUNS_PER_PAGE = 10


@router.get("/")
def home(
    request: Request, service: TheService, cursor: int | None = None, model: int | None = None
) -> HTMLResponse:
    """`model` is the id of an upload to start the form with."""
    models = list(service.models().items)
    if model is not None and all(listed.id != model for listed in models):
        models.append(service.model(model))
    workers, defaults = online_workers(service), Spec()
    return page(
        request,
        "home.html",
        models=models,
        chosen_model=model,
        datasets=service.datasets().items,
        presets=PRESETS,
        defaults=defaults,
        picture_presets=PICTURE_PRESETS,
        metrics=METRIC_NAMES,
        runtimes=offered_runtimes(workers, defaults.runtimes),
        has_workers=bool(workers),
        runs=service.runs(cursor, RUNS_PER_PAGE),
    )


def offered_runtimes(workers: Iterable[Worker], defaults: Iterable[str]) -> dict[str, set[str]]:
    """Each runtime with its devices. The defaults are always there, since a run can wait."""
    devices: dict[str, set[str]] = {name: set() for name in defaults}
    for worker in workers:
        for name, report in worker.runtimes.items():
            if report.available:
                devices.setdefault(name, set()).add(report.device or worker.device)
    return devices
