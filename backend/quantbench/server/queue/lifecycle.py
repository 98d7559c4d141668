"""How a run and its jobs change state in the database.

    waiting → queued ⇄ running → succeeded or failed        any that has not ended → cancelled
    any that has ended → waiting, if its run is retried

Callers hold the lock on the run's row, so two jobs that end together cannot each miss the other.
"""

from collections.abc import Collection, Iterable
from datetime import datetime

from quantbench.errors import Conflict, NotFound
from quantbench.planning.builds import needs_builds
from quantbench.planning.dag import KINDS, Concluded, Job, Outcome, plan, ready
from quantbench.protocol.resources import ENDED
from quantbench.schema.evidence import Measured
from quantbench.schema.kernel_tuning import ExtractedTasks
from quantbench.schema.options.targets import need_of_machine
from quantbench.schema.result import VariantResult
from quantbench.server.db.tables import JobRow, RunRow


def start_run(run: RunRow, now: datetime) -> None:
    _add_jobs(run, plan(run.request.spec, with_builds=needs_builds(run.request)))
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
            note(row, "The run was cancelled.", now)


def retry_run(run: RunRow, job_ids: Collection[int], now: datetime) -> None:
    """Do these jobs again, or else those that went wrong; and all that rests on them."""
    if run.status not in ENDED:
        raise Conflict(f"Run {run.id} has not ended.", "Wait for it, or cancel it.")
    if unknown := set(job_ids) - {row.id for row in run.jobs}:
        raise NotFound(f"Run {run.id} has no job {min(unknown)}.", "The run lists its jobs.")
    again = {x.key for x in run.jobs if (x.id in job_ids if job_ids else _went_wrong(x))}
    if not again:
        raise Conflict(f"No part of run {run.id} failed.", "Name a job, or start a new run.")
    # Each after those that it waits for.
    for row in sorted(run.jobs, key=lambda each: KINDS.index(each.job.kind)):
        rests_on_one = any(row.job.waits_for(x.job) for x in run.jobs if x.key in again)
        rests_on_one |= row.job.kind == "conclude"
        if row.key in again or rests_on_one or row.status == "cancelled":
            again.add(row.key)
            row.status, row.lost_attempts, row.crashes = "waiting", 0, 0
            row.outcome = row.failure = row.worker = row.started_at = row.ended_at = None
            note(row, "The run is being retried.", now)
    run.status, run.failure, run.ended_at = "queued", None, None
    _advance(run, now)


def note(row: JobRow, line: str, now: datetime) -> None:
    row.log = (row.log or "") + log_line(line, now)


def log_line(line: str, now: datetime) -> str:
    return f"{now:%Y-%m-%d %H:%M:%S} {_storable(line)}\n"


def queue_job(row: JobRow, now: datetime) -> None:
    row.status, row.sends, row.send_at = "queued", 0, now
    row.worker = row.leased_until = row.progress = row.started_at = None


def end_job(row: JobRow, outcome: Outcome, now: datetime) -> None:
    """Record the outcome, then queue the jobs that waited for it, or end the run."""
    row.status = "succeeded" if outcome.failure is None else "failed"
    row.outcome, row.failure, row.ended_at = outcome, _storable(outcome.failure), now
    if isinstance(outcome.output, ExtractedTasks):  # its records hold only on that kind of machine
        for other in (each for each in row.run.jobs if row.key in each.job.after):
            other.need = need_of_machine(row.job.subject, outcome.output.machine)
    extend_run(row.run, outcome.adds, now)


def extend_run(run: RunRow, jobs: Iterable[Job], now: datetime) -> None:
    _add_jobs(run, jobs)
    _advance(run, now)


def _went_wrong(row: JobRow) -> bool:
    measured = row.outcome.output if row.outcome else None
    if not isinstance(measured, Measured):
        return row.status != "succeeded"
    # A variant or a single size may fail within a job that succeeds.
    seen = measured.variants.values()
    statuses = {x.status for x in seen} | {
        series.status for variant in seen for series in variant.series
    }
    return bool(measured.unavailable) or "failed" in statuses


def _add_jobs(run: RunRow, jobs: Iterable[Job]) -> None:
    for job in jobs:
        if all(row.key != job.key for row in run.jobs):
            run.jobs.append(
                JobRow(key=job.key, job=job, status="waiting", need=job.need, owner=run.owner)
            )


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
        timed = result.recommended
        run.speedup = timed.speedup.value if timed and timed.speedup else None
        run.failed_variants = tuple(each.name for each in result.variants if _has_failed(each))
        run.failure = _storable(result.failure)
    else:
        run.failure = last.failure or "It ended without a result."
    run.status, run.ended_at = "succeeded" if run.failure is None else "failed", now


def _has_failed(variant: VariantResult) -> bool:
    return "failed" in (variant.status, *(each.status for each in variant.measurements))


def _storable(text: str | None) -> str | None:
    # A reason may quote a crashed process's output, and Postgres refuses NUL in text.
    return text and text.replace("\0", "\N{REPLACEMENT CHARACTER}")
