"""How a run and its jobs change state in the database.

    waiting → queued ⇄ running → succeeded or failed        any that has not ended → cancelled

Callers hold the lock on the run's row, so two jobs that end together cannot each miss the other.
"""

from collections.abc import Iterable
from datetime import datetime

from quantbench.db.tables import JobRow, RunRow
from quantbench.errors import Conflict
from quantbench.jobs.graph import Concluded, Job, Outcome, plan, ready
from quantbench.resources import ENDED


def start_run(run: RunRow, now: datetime) -> None:
    _add_jobs(run, plan(run.request.spec, with_builds=run.request.needs_builds))
    _advance(run, now)


def cancel_run(run: RunRow, now: datetime) -> None:
    """End the run at once. A worker learns of it from its next heartbeat."""
    if run.status == "cancelled":
        return
    if run.status in ENDED:
        raise Conflict(f"Run {run.id} has already {run.status}.", "There is nothing to cancel.")
    run.status, run.ended_at = "cancelled", now
    for row in run.jobs:
        if row.status not in ENDED:
            row.status, row.ended_at = "cancelled", now


def queue_job(row: JobRow, now: datetime) -> None:
    row.status, row.sends, row.send_at = "queued", 0, now
    row.worker = row.leased_until = row.progress = row.started_at = None


def end_job(row: JobRow, outcome: Outcome, now: datetime) -> None:
    """Record the outcome, then queue the jobs that waited for it, or end the run."""
    row.status = "succeeded" if outcome.failure is None else "failed"
    row.outcome, row.failure, row.ended_at = outcome, _storable(outcome.failure), now
    _add_jobs(row.run, outcome.adds)
    _advance(row.run, now)


def _add_jobs(run: RunRow, jobs: Iterable[Job]) -> None:
    for job in jobs:
        if all(row.key != job.key for row in run.jobs):
            run.jobs.append(JobRow(key=job.key, job=job, status="waiting"))


def _advance(run: RunRow, now: datetime) -> None:
    ended = {row.key for row in run.jobs if row.status in ENDED}
    startable = ready((row.job for row in run.jobs), ended)
    remaining = [row for row in run.jobs if row.key not in ended]
    if not remaining:
        _end_run(run, now)
    elif not startable:
        stuck = next((row for row in remaining if row.job.kind != "conclude"), remaining[0])
        end_job(stuck, Outcome(failure="It waits for a job that can never end."), now)
    else:
        for row in remaining:
            if row.status == "waiting" and row.job in startable:
                queue_job(row, now)


def _end_run(run: RunRow, now: datetime) -> None:
    last = [row for row in run.jobs if row.job.kind == "conclude"][-1]
    if last.outcome and isinstance(last.outcome.output, Concluded):
        result = last.outcome.output.result
        run.result, run.has_result, run.recommendation = result, True, result.recommendation
        run.failure = _storable(result.failure)
    else:
        run.failure = last.failure or "It ended without a result."
    run.status, run.ended_at = "succeeded" if run.failure is None else "failed", now


def _storable(text: str | None) -> str | None:
    # A reason may quote a crashed process's output, and Postgres refuses NUL in text.
    return text and text.replace("\0", "\N{REPLACEMENT CHARACTER}")
