"""Who may work on a job. Work can be done twice, but only one attempt's outcome is recorded."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from quantbench.planning.dag import Job, Outcome
from quantbench.planning.request import RunRequest
from quantbench.protocol.progress import Progress
from quantbench.protocol.resources import ENDED
from quantbench.schema.evidence import Measured
from quantbench.schema.kernel_tuning import Activity, KernelTrial, TuningHistory
from quantbench.server.db.engine import Database, clock
from quantbench.server.db.tables import JobRow, RunRow
from quantbench.server.queue import tuning_trials
from quantbench.server.queue.fair_share import next_job_id
from quantbench.server.queue.lifecycle import end_job, extend_run, note, queue_job
from quantbench.server.queue.matching import KnownWorkers

MAX_LOST_ATTEMPTS = 10
MAX_CRASHES = 3


@dataclass(frozen=True)
class Lease:
    """One attempt at a job, with all that the work needs."""

    job_id: int
    attempt: int
    run_id: int
    job: Job
    request: RunRequest
    outcomes: dict[str, Outcome]  # of the run's jobs that have ended, by key
    history: TuningHistory | None = None


class Leases:
    def __init__(self, database: Database, seconds: float) -> None:
        self._database = database
        self._duration = timedelta(seconds=seconds)

    def claim_next(self, worker: str, offers: Collection[str]) -> Lease | None:
        """Take the job whose turn it is, among those that need nothing beyond `offers`."""
        while True:
            with self._database.writing() as session:
                if (job_id := next_job_id(session, offers)) is None:
                    return None
                if lease := self._claim(session, job_id, worker):
                    return lease

    def claim(self, job_id: int, worker: str) -> Lease | None:
        """Take that very job, if it is queued."""
        with self._database.writing() as session:
            return self._claim(session, job_id, worker)

    def renew(
        self,
        lease: Lease,
        progress: Progress | None,
        log: str = "",
        trials: Sequence[KernelTrial] = (),
    ) -> bool:
        """Send a heartbeat. False means stop: the job was cancelled, or given to another."""
        with self._database.writing() as session:
            renewed = session.scalar(
                update(JobRow)
                .filter_by(id=lease.job_id, attempt=lease.attempt, status="running")
                .values(leased_until=clock(session) + self._duration, progress=progress)
                .values({"log": JobRow.log + log} if log else {})
                .returning(JobRow.id)
            )
            if renewed and trials:
                tuning_trials.keep_trials(session, session.get_one(JobRow, renewed), trials)
            return renewed is not None

    def is_held(self, lease: Lease) -> bool:
        """As `renew` answers, without the cost of a write."""
        with self._database.reading() as session:
            ours = {"id": lease.job_id, "attempt": lease.attempt, "status": "running"}
            return session.scalar(select(JobRow.id).filter_by(**ours)) is not None

    def finish(
        self, lease: Lease, outcome: Outcome, log: str = "", trials: Sequence[KernelTrial] = ()
    ) -> bool:
        """Record the outcome. False means that it came too late, and was dropped."""
        with self._database.writing() as session:
            if (row := _lock_if_held(session, lease)) is None:
                return False
            now = clock(session)
            row.log += log
            row.crashes += outcome.crashed
            note(row, outcome.failure or "Done.", now)
            tuning_trials.keep_trials(session, row, trials)
            if isinstance(outcome.output, Activity):
                _end_slice(session, row, outcome, now)
            elif not outcome.crashed:
                end_job(row, outcome, now)
            elif row.crashes < MAX_CRASHES:
                queue_job(row, now)
            else:
                failure = f"It crashed {row.crashes} times. {outcome.failure}"
                end_job(row, Outcome(failure=failure), now)
            return True

    def hand_back(self, lease: Lease, log: str = "", trials: Sequence[KernelTrial] = ()) -> None:
        """Let another worker start the job afresh. This does not count against the job."""
        with self._database.writing() as session:
            if row := _lock_if_held(session, lease):
                row.log += log
                tuning_trials.keep_trials(session, row, trials)
                note(row, "Its worker stopped, and handed it back.", clock(session))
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
        """Stop waiting for a worker that nobody knows of, or that stays away."""
        with self._database.reading() as session:
            fleet = KnownWorkers.read(session)
            queued = select(JobRow.id, JobRow.need, JobRow.send_at).filter_by(status="queued")
            needs = session.scalars(queued.with_only_columns(JobRow.need).distinct())
            unmet = [need for need in needs if need and not fleet.online_with(need)]
            reasons = {
                job_id: why
                for job_id, need, since in session.execute(queued.where(JobRow.need.in_(unmet)))
                if need and (why := fleet.why_give_up(need, since or fleet.now, patience))
            }
        for job_id, why in reasons.items():
            with self._database.writing() as session:
                if (row := _lock(session, job_id)) and row.status == "queued":
                    _give_up_waiting(row, why, clock(session))

    def _claim(self, session: Session, job_id: int, worker: str) -> Lease | None:
        row = _lock(session, job_id)
        if row is None or row.status != "queued":
            return None
        now, run = clock(session), row.run
        if row.job.kind == "tune" and not tuning_trials.assign(session, row):
            note(row, "Nothing was left for it to try.", now)
            end_job(row, Outcome(output=Activity()), now)
            return None
        row.status, row.attempt, row.worker = "running", row.attempt + 1, worker
        row.started_at, row.leased_until = now, now + self._duration
        run.status, run.started_at = "running", run.started_at or now
        note(row, f"Attempt {row.attempt} starts on {worker}.", now)
        outcomes = {x.key: x.outcome for x in run.jobs if x.status in ENDED and x.outcome}
        if row.job.kind == "tune":
            extend_run(run, tuning_trials.following_slice(session, row), now)
        runtime = row.job.tuned_runtime
        history = tuning_trials.tuning_history(session, run, runtime) if runtime else None
        return Lease(job_id, row.attempt, run.id, row.job, run.request, outcomes, history)


def _end_slice(session: Session, row: JobRow, outcome: Outcome, now: datetime) -> None:
    # As ended first, since what it held and did not spend is free for the next.
    row.status, row.outcome, row.ended_at = "succeeded", outcome, now
    adds = tuple(tuning_trials.following_slice(session, row))
    end_job(row, outcome.model_copy(update={"adds": adds}), now)


def _give_up_waiting(row: JobRow, why: str, now: datetime) -> None:
    note(row, why, now)
    if row.job.kind == "measure":
        end_job(row, Outcome(output=Measured(unavailable=why)), now)
    elif row.job.kind == "tune":
        end_job(row, Outcome(failure=why), now)
    else:  # any worker may try, and will say if it lacks a device that the recipe names
        row.need = None
        queue_job(row, now)


def _revoke_if_expired(session: Session, job_id: int) -> None:
    row, now = _lock(session, job_id), clock(session)
    if row is None or row.status != "running" or (row.leased_until or now) > now:
        return  # its worker was heard from after all
    row.lost_attempts += 1
    note(row, f"Its worker, {row.worker}, fell silent.", now)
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
