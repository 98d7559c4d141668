"""/schedules and /alerts."""

from collections.abc import Mapping
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from fastapi import APIRouter, Header, Request
from fastapi.responses import HTMLResponse

from quantbench.analysis.regressions.judge import ACTIVE
from quantbench.analysis.regressions.series import Quantity
from quantbench.analysis.regressions.terms import Rules
from quantbench.protocol.monitoring import NewSchedule
from quantbench.protocol.resources import PAGE_SIZE, RunQuery
from quantbench.schema.spec import Spec
from quantbench.schema.spec_reader import as_typed, as_yaml
from quantbench.server.api.parameters import Search, TheCaller, TheService
from quantbench.server.service import Service
from quantbench_frontend.figures.history import AXES, history_charts, lone_figures
from quantbench_frontend.pages.inventory import newest_and, wait_in_vain
from quantbench_frontend.pages.response import page

router = APIRouter()

_RUNS_CHARTED, _RUNS_LISTED, _MOST_OFFERED = 120, 6, 200
_NIGHTLY = NewSchedule(name="nightly", cron="0 2 * * *", spec={})


@router.get("/schedules")
def list_schedules(
    request: Request,
    service: TheService,
    cursor: int | None = None,
    run: int | None = None,
    q: Search = "",
) -> HTMLResponse:
    """`run` is the id of one to start the form with, and to be the baseline."""
    values, following = _NIGHTLY.model_dump(), []
    if run is not None:
        watched = service.runs.get(run)
        values |= watched.model_dump(include={"model_name", "data_id", "calibration_id"})
        values |= {"name": f"{watched.model_name:.100} nightly", "spec": service.runs.spec_of(run)}
        values["baseline_run_id"] = run if watched.status == "succeeded" else None
        alike = service.schedules.listed(None, _MOST_OFFERED, watched.model_name).items
        following = [each for each in alike if each.model_name == watched.model_name]
    schedules, form = service.schedules.listed(cursor, PAGE_SIZE, q), _form(service, values)
    return page(request, "schedules.html", schedules=schedules, following=following, **form)


@router.get("/schedules/{schedule_id}")
def show_schedule(
    request: Request,
    service: TheService,
    schedule_id: int,
    show: Quantity | None = None,
    cursor: int | None = None,
    shown_version: Annotated[str | None, Header()] = None,
) -> HTMLResponse:
    """The page says which history it shows, so that its charts are not drawn at each refresh."""
    schedule = service.schedules.get(schedule_id)
    alerts = service.alerts.listed(None, PAGE_SIZE, ACTIVE, schedule_id)
    show = show or next((x.quantity for each in alerts.items for x in each.regressions), "latency")
    history = service.schedules.history(schedule_id, cursor, _RUNS_CHARTED)
    newest = max((each.run_id for each in history.items), default=0)
    deleted = sum(each.is_deleted for each in history.items)
    version = f"{newest}-{deleted}-{schedule.threshold_percent}-{show}"
    is_lone = len(history.items) == 1
    charted = () if is_lone or version == shown_version else history.items[::-1]
    runs = service.runs.listed(RunQuery(limit=_RUNS_LISTED, schedule_id=schedule_id))
    return page(
        request,
        "schedule.html",
        schedule=schedule,
        alerts=alerts,
        history=history,
        version=version,
        drawn=history_charts(charted, show, Rules(schedule.threshold_percent).least),
        lone=lone_figures(history.items[0], show) if is_lone else (),
        quantities=AXES,
        shown=show,
        runs=runs,
        is_stuck=wait_in_vain(service, runs.items),
        **_form(service, schedule.model_dump()),
    )


@router.get("/alerts")
def list_alerts(
    request: Request,
    service: TheService,
    caller: TheCaller,
    cursor: int | None = None,
    q: Search = "",
) -> HTMLResponse:
    is_admin, destinations = caller.role == "admin", service.destinations
    return page(
        request,
        "alerts.html",
        active=service.alerts.listed(None, _MOST_OFFERED, ACTIVE, q=q),
        ended=service.alerts.listed(cursor, _RUNS_LISTED, ("accepted", "resolved"), q=q),
        destinations=destinations.listed(None, _MOST_OFFERED) if is_admin else None,
        deliveries=destinations.deliveries(None, _RUNS_LISTED) if is_admin else None,
    )


def _form(service: Service, values: Mapping[str, Any]) -> dict[str, Any]:
    newest = service.uploads.datasets(limit=_MOST_OFFERED).items
    datasets = newest_and(
        newest, service.uploads.dataset, values["data_id"], values["calibration_id"]
    )
    return {
        "values": {**values, "spec": as_yaml(as_typed(Spec.model_validate(values["spec"])))},
        "model_names": dict.fromkeys(
            x.name for x in service.uploads.models(limit=_MOST_OFFERED).items
        ),
        "datasets": {each.id: f"{each.name} v{each.version}" for each in datasets},
        "ZoneInfo": ZoneInfo,
    }
