"""Wake workers. One that wakes takes whichever job is next, so a message may be lost or doubled.

Call these after the transaction that queued a job has committed, never inside it.
"""

import logging
from contextlib import suppress

from sqlalchemy import func, select, update

from quantbench.errors import Unreachable
from quantbench.server.db.engine import DATABASE_AWAY, Database
from quantbench.server.db.tables import JobRow
from quantbench.server.queue.broker import Broker
from quantbench.server.queue.matching import KnownWorkers

log = logging.getLogger(__name__)


def announce_new_jobs(database: Database, broker: Broker) -> None:
    new = select(JobRow.id).filter_by(status="queued", sends=0)
    with database.reading() as session:
        if session.scalar(new.limit(1)) is None:
            return
    with database.writing() as session:
        unlocked = JobRow.id.in_(new.with_for_update(skip_locked=True))
        taken = update(JobRow).where(unlocked).values(sends=1).returning(JobRow.id, JobRow.need)
        messages = sorted((job_id, need) for job_id, need in session.execute(taken))
    _send(broker, messages)


def announce_if_possible(database: Database, broker: Broker) -> None:
    with suppress(*DATABASE_AWAY):  # the run is recorded, and the reconciler will do this
        announce_new_jobs(database, broker)


def wake_idle_workers(database: Database, broker: Broker) -> None:
    """A worker that is idle beside a job that it could do has missed a message."""
    with database.reading() as session:
        fleet = KnownWorkers.read(session)
        busy = set(session.scalars(select(JobRow.worker).filter_by(status="running")))
        queued = select(JobRow.need, func.min(JobRow.id), func.count()).group_by(JobRow.need)
        messages = [
            (job_id, need)
            for need, job_id, count in session.execute(queued.where(JobRow.status == "queued"))
            for _ in range(min(count, len(fleet.online_with(need) - busy)))
        ]
    _send(broker, messages)


def _send(broker: Broker, messages: list[tuple[int, str | None]]) -> None:
    try:
        for job_id, need in messages:
            broker.send(job_id, need)
    except Unreachable as error:
        log.warning("%s Queued jobs wait for it.", error)
