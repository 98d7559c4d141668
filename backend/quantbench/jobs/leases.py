"""Who may work on a job. Work can be done twice, but only one attempt's outcome is recorded."""

from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from quantbench.db.engine import Database, clock
from quantbench.db.tables import JobRow, RunRow
from quantbench.evidence import Measured
from quantbench.jobs.graph import Job, Outcome, Progress
from quantbench.jobs.lifecycle import end_job, queue_job
from quantbench.jobs.matching import Fleet
from quantbench.jobs.request import RunRequest

MAX_LOST_ATTEMPTS = 3


@dataclass(frozen=True)
class Lease:
    """One attempt at a job, with all that the work needs."""

    job_id: int
    attempt: int
    run_id: int
    job: Job
    request: RunRequest
    outcomes: dict[str, Outcome]  # of the run's jobs that have ended, by key


class Leases:
    def __init__(self, database: Database, seconds: float) -> None:
        self._database = database
        self._duration = timedelta(seconds=seconds)

    def claim(self, job_id: int, worker: str) -> Lease | None:
        """Take a queued job. None means that the message was a spare one."""
        with self._database.writing() as session:
            row = _lock(session, job_id)
            if row is None or row.status != "queued":
                return None
            now, run = clock(session), row.run
            row.status, row.attempt, row.worker = "running", row.attempt + 1, worker
            row.started_at, row.leased_until = now, now + self._duration
            run.status, run.started_at = "running", run.started_at or now
            outcomes = {each.key: each.outcome for each in run.jobs if each.outcome}
            return Lease(job_id, row.attempt, run.id, row.job, run.request, outcomes)

    def renew(self, lease: Lease, progress: Progress | None) -> bool:
        """Send a heartbeat. False means stop: the job was cancelled, or given to another."""
        with self._database.writing() as session:
            renewed = session.scalar(
                update(JobRow)
                .filter_by(id=lease.job_id, attempt=lease.attempt, status="running")
                .values(leased_until=clock(session) + self._duration, progress=progress)
                .returning(JobRow.id)
            )
            return renewed is not None

    def finish(self, lease: Lease, outcome: Outcome) -> bool:
        """Record the outcome. False means that it came too late, and was dropped."""
        with self._database.writing() as session:
            if row := _lock_if_held(session, lease):
                end_job(row, outcome, clock(session))
            return row is not None

    def hand_back(self, lease: Lease) -> None:
        """Let another worker start the job afresh. This does not count against the job."""
        with self._database.writing() as session:
            if row := _lock_if_held(session, lease):
                queue_job(row, clock(session))

    def revoke_expired(self) -> None:
        """Queue again the jobs whose workers fell silent, or fail those that keep losing them."""
        with self._database.reading() as session:
            expired = session.scalars(
                select(JobRow.id).where(
                    JobRow.status == "running", JobRow.leased_until < clock(session)
                )
            ).all()
        for job_id in expired:
            with self._database.writing() as session:
                _revoke_if_expired(session, job_id)

    def end_unclaimable(self, patience: timedelta) -> None:
        """End the queued jobs that no known worker can do, or whose workers stay away."""
        with self._database.reading() as session:
            fleet = Fleet.read(session)
            queued = session.execute(
                select(JobRow.id, JobRow.job, RunRow.created_at)
                .join(JobRow.run)
                .where(JobRow.status == "queued")
            )
            reasons = {
                job_id: why
                for job_id, job, since in queued
                if job.need and (why := fleet.why_give_up(job.need, since, patience))
            }
        for job_id, why in reasons.items():
            with self._database.writing() as session:
                if (row := _lock(session, job_id)) and row.status == "queued":
                    skipped = Outcome(output=Measured(unavailable=why))
                    outcome = skipped if row.job.kind == "measure" else Outcome(failure=why)
                    end_job(row, outcome, clock(session))


def _revoke_if_expired(session: Session, job_id: int) -> None:
    row, now = _lock(session, job_id), clock(session)
    if row is None or row.status != "running" or (row.leased_until or now) > now:
        return  # its worker was heard from after all
    row.lost_attempts += 1
    if row.lost_attempts < MAX_LOST_ATTEMPTS:
        queue_job(row, now)
    else:
        failure = (
            f"It lost its worker {row.lost_attempts} times, most recently {row.worker}. "
            "Check that machine's memory and the worker's log."
        )
        end_job(row, Outcome(failure=failure), now)


def _lock_if_held(session: Session, lease: Lease) -> JobRow | None:
    row = _lock(session, lease.job_id)
    return row if row and row.status == "running" and row.attempt == lease.attempt else None


def _lock(session: Session, job_id: int) -> JobRow | None:
    # The run first and then the job, as everywhere, so that nothing deadlocks.
    its_run = select(JobRow.run_id).where(JobRow.id == job_id).scalar_subquery()
    session.execute(select(RunRow.id).where(RunRow.id == its_run).with_for_update())
    return session.get(JobRow, job_id, with_for_update=True)
