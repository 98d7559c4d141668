"""Announce queued jobs to the workers, again and again until one is claimed.

Call this after the transaction that queued a job has committed, never inside it.
"""

import logging
from datetime import timedelta

from sqlalchemy import select, update

from quantbench.db.engine import Database, clock
from quantbench.db.tables import JobRow
from quantbench.errors import Unreachable
from quantbench.jobs.broker import Broker

log = logging.getLogger(__name__)

# A job that waits its turn looks the same as one whose message was lost, so the pauses grow.
_SECONDS_UNTIL_NEXT_SEND = (10, 20, 40, 80, 160, 300)
_SECONDS_AFTER_FAILED_SEND = 5


def send_due_jobs(database: Database, broker: Broker) -> None:
    due = _take_due(database)
    for sent, (job_id, need) in enumerate(due.items()):
        try:
            broker.send(job_id, need)
        except Unreachable as error:
            log.warning("%s Queued jobs wait for it.", error)
            _retry_soon(database, list(due)[sent:])
            return


def _take_due(database: Database) -> dict[int, str | None]:
    """Their ids, each with what the job needs of a worker."""
    with database.writing() as session:
        now = clock(session)
        rows = session.scalars(
            select(JobRow)
            .where(JobRow.status == "queued", JobRow.send_at <= now)
            .order_by(JobRow.id)
            .with_for_update(skip_locked=True)
        ).all()
        for row in rows:
            pause = _SECONDS_UNTIL_NEXT_SEND[min(row.sends, len(_SECONDS_UNTIL_NEXT_SEND) - 1)]
            row.sends, row.send_at = row.sends + 1, now + timedelta(seconds=pause)
        return {row.id: row.job.need for row in rows}


def _retry_soon(database: Database, job_ids: list[int]) -> None:
    unlocked = select(JobRow.id).where(JobRow.id.in_(job_ids)).with_for_update(skip_locked=True)
    with database.writing() as session:
        soon = clock(session) + timedelta(seconds=_SECONDS_AFTER_FAILED_SEND)
        session.execute(update(JobRow).where(JobRow.id.in_(unlocked)).values(sends=0, send_at=soon))
