"""/compare?run=1&run=2"""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse

from quantbench.api.parameters import TheService
from quantbench_frontend.between_runs import check_count, compare_runs
from quantbench_frontend.pages.response import page

router = APIRouter()


@router.get("/compare")
def show_comparison(
    request: Request, service: TheService, run: Annotated[list[int] | None, Query()] = None
) -> HTMLResponse:
    ids = sorted(set(run or ()))
    check_count(len(ids))
    compared = compare_runs({f"Run {each}": service.result(each) for each in ids})
    return page(request, "compare.html", runs=list(map(service.run, ids)), compared=compared)
