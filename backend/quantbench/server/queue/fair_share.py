"""Whose job is next: that of the user who has had the least of the workers' time lately."""

from collections import Counter
from collections.abc import Collection

from sqlalchemy import case, func, or_, select
from sqlalchemy.orm import Session

from quantbench.server.db.engine import clock
from quantbench.server.db.tables import LARGEST_ID, JobRow, RunRow

_JOBS_REMEMBERED = 500


def next_job_id(session: Session, offers: Collection[str]) -> int | None:
    """Of one user's jobs, the oldest run's come first, so that runs finish one by one.

    Slices of tuning come last, and their runs take turns.
    """
    can_start = JobRow.status == "queued", or_(JobRow.need.is_(None), JobRow.need.in_(offers))
    oldest_runs = select(JobRow.owner, func.min(JobRow.run_id)).group_by(JobRow.owner)
    waiting = session.execute(oldest_runs.where(*can_start)).all()
    if not waiting:
        return None
    had = _seconds_had(session) if len(waiting) > 1 else Counter()
    owner, _ = min(waiting, key=lambda each: (had[each[0]], each[1]))
    theirs = select(JobRow.id).join(JobRow.run).where(*can_start, JobRow.owner == owner)
    # A run that tunes always has a slice queued, and would keep out all later runs.
    place = case((JobRow.key.startswith("tune:"), LARGEST_ID), else_=JobRow.run_id)
    first = theirs.order_by(place, JobRow.id).limit(1)
    # Past runs that others are at, or workers that ask at once would all queue for one job.
    unlocked = session.scalar(first.with_for_update(of=RunRow, skip_locked=True))
    return unlocked or session.scalar(first) or next_job_id(session, offers)


def _seconds_had(session: Session) -> Counter[str | None]:
    started = select(JobRow.owner, JobRow.started_at, JobRow.ended_at).where(
        JobRow.started_at.is_not(None)
    )
    latest = started.order_by(JobRow.started_at.desc()).limit(_JOBS_REMEMBERED)
    now, had = clock(session), Counter[str | None]()
    for owner, started_at, ended_at in session.execute(latest):
        had[owner] += 1 + round(((ended_at or now) - (started_at or now)).total_seconds())
    return had
