"""/runs and /compare?run=1&run=2"""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse
from pydantic import model_validator

from quantbench.errors import Conflict, NotFound
from quantbench.protocol.resources import RunQuery
from quantbench.server.api.parameters import TheService
from quantbench_frontend.figures.compare_targets import TargetComparison
from quantbench_frontend.pages.inventory import wait_in_vain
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
    is_stuck = wait_in_vain(service, runs.items)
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
    add: int = 0,
) -> HTMLResponse:
    """One run will do, since it may have several targets."""
    if not (ids := sorted({*(run or ()), add} - {0})):  # which "Add a run" sends if left alone
        return page(request, "nothing_to_compare.html")
    check_count(len(ids), fewest=1)
    runs, results, problems = {}, {}, []
    for each in ids:
        try:
            name = f"Run {each}"
            runs[name], results[name] = service.runs.get(each), service.runs.result(each)
        except (NotFound, Conflict) as problem:  # a shared link outlives its runs
            problems.append(problem)
    if not runs:
        raise problems[0]
    comparison = TargetComparison(results, variant or (), size, added=f"Run {add}")
    newest = (
        service.runs.listed(RunQuery(status=["succeeded"])).items if len(ids) < MOST_RUNS else ()
    )
    return page(
        request,
        "compare.html",
        runs=runs,
        others=[each for each in newest if each.id not in ids],
        comparison=comparison,
        left_out=[each.cause for each in problems],
        compared=compare_runs(results, comparison.variants),
    )
