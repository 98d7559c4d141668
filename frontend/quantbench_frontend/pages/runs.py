"""/runs and /compare?run=1&run=2"""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse
from pydantic import model_validator

from quantbench.protocol.resources import RunQuery
from quantbench.server.api.parameters import TheService
from quantbench_frontend.figures.compare_targets import TargetComparison
from quantbench_frontend.pages.inventory import online_workers
from quantbench_frontend.pages.response import page
from quantbench_frontend.views.compare_runs import MOST_RUNS, check_count, compare_runs

router = APIRouter()

RUNS_PER_PAGE = 20


class _Filters(RunQuery):
    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A form also sends the controls that are left empty."""
        return {name: value for name, value in given.items() if value not in ("", [""])}


@router.get("/runs")
def list_runs(
    request: Request, service: TheService, wanted: Annotated[_Filters, Query()]
) -> HTMLResponse:
    runs = service.runs.listed(wanted.model_copy(update={"limit": RUNS_PER_PAGE}))
    names = {each.name for each in service.uploads.models(limit=200).items} | {wanted.model_name}
    model_names = sorted(filter(None, names), key=str.lower)
    is_stuck = any(not each.has_ended for each in runs.items) and not online_workers(service)
    return page(
        request, "runs.html", runs=runs, wanted=wanted, model_names=model_names, is_stuck=is_stuck
    )


@router.get("/compare")
def show_comparison(
    request: Request,
    service: TheService,
    run: Annotated[list[int] | None, Query()] = None,
    variant: Annotated[list[str] | None, Query()] = None,
    size: str | None = None,
) -> HTMLResponse:
    """One run will do, since it may have several targets."""
    if not (ids := sorted(set(run or ()) - {0})):  # what "Add a run" sends when it is left alone
        return page(request, "nothing_to_compare.html")
    check_count(len(ids), fewest=1)
    runs = {f"Run {each}": service.runs.get(each) for each in ids}
    results = {name: service.runs.result(each.id) for name, each in runs.items()}
    comparison = TargetComparison(results, variant or (), size)
    newest = (
        service.runs.listed(RunQuery(status=["succeeded"])).items if len(ids) < MOST_RUNS else ()
    )
    return page(
        request,
        "compare.html",
        runs=runs,
        others=[each for each in newest if each.id not in ids],
        comparison=comparison,
        compared=compare_runs(results, comparison.variants),
    )
