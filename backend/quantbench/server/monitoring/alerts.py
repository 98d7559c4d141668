"""Alerts: raise and resolve them, and let people handle them."""

import logging
from collections.abc import Collection, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session, contains_eager

from quantbench.analysis.regressions.judge import ACTIVE, AlertState
from quantbench.errors import Conflict
from quantbench.protocol.monitoring import Alert, AlertCause, Event, Explanation
from quantbench.protocol.resources import ANYONE_HERE, Caller, Page
from quantbench.server.db import queries
from quantbench.server.db.engine import Database, clock
from quantbench.server.db.queries import find
from quantbench.server.db.search import holding
from quantbench.server.db.tables import AlertRow, DeliveryRow, DestinationRow, RunRow, ScheduleRow

log = logging.getLogger(__name__)


class Alerts:
    def __init__(self, database: Database) -> None:
        self._database = database

    def listed(
        self,
        cursor: int | None,
        limit: int,
        states: Sequence[AlertState] = (),
        schedule_id: int | None = None,
        q: str = "",
    ) -> Page[Alert]:
        query = select(AlertRow).join(AlertRow.schedule).options(contains_eager(AlertRow.schedule))
        query = query.where(holding(q, AlertRow.message, ScheduleRow.name, ScheduleRow.model_name))
        query = query.where(AlertRow.state.in_(states)) if states else query
        with self._database.reading() as session:
            if schedule_id is not None:
                query = query.where(ScheduleRow.id == find(session, ScheduleRow, schedule_id).id)
            page = queries.page(session, AlertRow, query, as_alert, cursor, limit)
            return page.model_copy(update={"items": _with_deleted_runs(session, page.items)})

    def get(self, alert_id: int) -> Alert:
        with self._database.reading() as session:
            return _with_deleted_runs(session, [as_alert(find(session, AlertRow, alert_id))])[0]

    def acknowledge(self, alert_id: int, caller: Caller = ANYONE_HERE) -> Alert:
        """Anyone may say that they are on it."""
        with self._database.writing() as session:
            row = _still_active(session, alert_id)
            row.state, row.handled_by = "acknowledged", caller.name
            return as_alert(row)

    def accept(self, alert_id: int, caller: Caller = ANYONE_HERE) -> Alert:
        """Its run becomes the baseline, and so ends the earlier alerts that it covers."""
        with self._database.writing() as session:
            row = _still_active(session, alert_id)
            caller.require_to_own(row.schedule.owner, f"The schedule '{row.schedule.name}'")
            if not (series := {(x.series, x.quantity) for x in row.regressions}):
                raise Conflict(
                    f"Alert {alert_id} has no measurements that could be a baseline.",
                    "Acknowledge it. It ends by itself once the runs go well.",
                )
            for each in active_alerts(session, row.schedule):
                its_own = {
                    (regression.series, regression.quantity) for regression in each.regressions
                }
                if its_own and its_own <= series and each.id <= row.id:
                    each.state, each.handled_by = "accepted", caller.name
                    each.ended_at = clock(session)
            return as_alert(row)


def active_alerts(session: Session, schedule: ScheduleRow) -> Sequence[AlertRow]:
    own = select(AlertRow).filter_by(schedule_id=schedule.id)
    return session.scalars(own.where(AlertRow.state.in_(ACTIVE))).all()


def raise_alert(session: Session, row: AlertRow) -> None:
    """The caller holds the lock on its schedule, as for all that follows."""
    row.created_at = clock(session)
    session.add(row)
    session.flush()
    log.info("Alert %d: %s", row.id, row.message, extra={"alert_id": row.id})
    _tell(session, row, "raised")


def raise_once(
    session: Session,
    schedule: ScheduleRow,
    cause: AlertCause,
    message: str,
    details: Sequence[str],
    run_id: int | None = None,
) -> None:
    """For a trouble that is not one of figures. While it lasts, it is one alert."""
    known = (x for x in active_alerts(session, schedule) if x.cause == cause)
    if all(each.message != message and cause == "failure" for each in known):
        explanation = Explanation(details=tuple(details))
        facts = {"cause": cause, "message": message, "explanation": explanation, "run_id": run_id}
        raise_alert(session, AlertRow(schedule_id=schedule.id, **facts))


def resolve(session: Session, row: AlertRow, run_id: int) -> None:
    row.state, row.resolved_by, row.ended_at = "resolved", run_id, clock(session)
    _tell(session, row, "resolved")


def as_alert(row: AlertRow) -> Alert:
    schedule = row.schedule
    derived = dict(row.explanation) | {
        "schedule_name": schedule.name,
        "model_name": schedule.model_name,
        "owner": schedule.owner,
        "deleted_run_ids": (),
    }
    stored = {name: getattr(row, name) for name in Alert.model_fields if name not in derived}
    return Alert.model_validate(stored | derived)


def deleted_among(session: Session, run_ids: Collection[int]) -> set[int]:
    return set(run_ids) - set(session.scalars(select(RunRow.id).where(RunRow.id.in_(run_ids))))


def _with_deleted_runs(session: Session, alerts: Sequence[Alert]) -> tuple[Alert, ...]:
    gone = deleted_among(session, {x for alert in alerts for x in alert.runs.values()})
    return tuple(
        alert.model_copy(update={"deleted_run_ids": tuple(sorted(gone & {*alert.runs.values()}))})
        for alert in alerts
    )


def _tell(session: Session, row: AlertRow, event: Event) -> None:
    now = clock(session)
    for destination_id in session.scalars(
        select(DestinationRow.id).with_for_update(read=True)
    ).all():
        session.add(
            DeliveryRow(alert_id=row.id, destination_id=destination_id, event=event, due_at=now)
        )


def _still_active(session: Session, alert_id: int) -> AlertRow:
    find(session, ScheduleRow, find(session, AlertRow, alert_id).schedule_id, lock=True)
    session.expire_all()  # a review may have resolved it meanwhile
    if (row := find(session, AlertRow, alert_id)).state not in ACTIVE:
        raise Conflict(f"Alert {alert_id} is {row.state} already.", "There is nothing to do.")
    return row
