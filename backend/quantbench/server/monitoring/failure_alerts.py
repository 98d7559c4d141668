"""Alerts that are not about figures: a run that fails, and one that no worker takes."""

from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from quantbench.schema.result import Measurement, VariantResult
from quantbench.server.db.tables import CheckRow, JobRow, RunRow, ScheduleRow
from quantbench.server.monitoring.alerts import active_alerts, raise_once, resolve
from quantbench.server.queue.matching import KnownWorkers
from quantbench.settings import Settings


def judge_failures(session: Session, schedule: ScheduleRow, run: RunRow) -> None:
    """Of a run that has ended."""
    message, details = _failure_of(schedule, run)
    request, targets = run.request, run.result.targets if run.result else ()
    possible = {x.label for x in request.spec.targets if not request.workload.objection_to(x)}
    skipped = [
        f"{x.label}: {x.reason}" for x in targets if x.status == "skipped" and x.label in possible
    ]
    for alert in active_alerts(session, schedule):
        # When a whole run fails, nothing is known of the parts that failed before.
        is_mended = alert.message != message and not run.failure
        if {"failure": is_mended, "unattended": not skipped}.get(alert.cause):
            resolve(session, alert, run.id)
    if message:
        details += who_uploaded(schedule, run)
        raise_once(session, schedule, "failure", message, details, run.id)
    if skipped:
        raise_once(session, schedule, "unattended", no_worker(schedule), skipped, run.id)


def why_unattended(
    session: Session, check: CheckRow, run: RunRow, settings: Settings
) -> str | None:
    fleet, schedule = KnownWorkers.read(session), session.get_one(ScheduleRow, check.schedule_id)
    for job in session.scalars(select(JobRow).filter_by(run_id=run.id, status="queued")):
        waited = fleet.now - (job.send_at or fleet.now)
        is_late = schedule.skipped or waited >= timedelta(minutes=settings.alert_minutes)
        # Behind busy workers, waiting is normal for much longer.
        if (is_late and not fleet.online_with(job.need)) or waited > timedelta(
            hours=settings.wait_hours
        ):
            return f"Run {run.id} waits for {fleet.awaited(job.need)}."
    return None


def no_worker(schedule: ScheduleRow) -> str:
    return f"No worker takes the runs of {schedule.name}."


def who_uploaded(schedule: ScheduleRow, run: RunRow) -> list[str]:
    """A sentence, if the run's version is someone else's."""
    model = run.model
    is_anothers = model.owner not in (None, schedule.owner)
    return [f"Version {model.version} was uploaded by {model.owner}."] if is_anothers else []


def _failure_of(schedule: ScheduleRow, run: RunRow) -> tuple[str, list[str]]:
    if run.failure or run.result is None:
        which = "confirming runs" if run.request.tags.labels else "runs"
        return f"The {which} of {schedule.name} fail.", [run.failure or ""]
    failed = {x.label: x.reason for x in run.result.targets if x.status == "failed"}
    for variant in run.result.variants if not failed else ():
        parts: list[VariantResult | Measurement] = [*variant.measurements, variant]
        if reasons := [each.reason for each in parts if each.status == "failed"]:
            failed[variant.name] = reasons[0]
    message = f"In the runs of {schedule.name}, these fail: {', '.join(failed)}." if failed else ""
    return message, [f"{name}: {why}" for name, why in failed.items()]
