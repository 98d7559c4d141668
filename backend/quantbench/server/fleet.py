"""The workers, and the jobs that wait for them."""

from sqlalchemy import select

from quantbench.protocol.resources import (
    PAGE_SIZE,
    Page,
    QueuedJob,
    Worker,
)
from quantbench.server.db.engine import Database, clock
from quantbench.server.db.queries import page
from quantbench.server.db.tables import (
    JobRow,
    WorkerRow,
)
from quantbench.server.queue.matching import OFFLINE_AFTER, KnownWorkers
from quantbench.server.runs import as_job


class Fleet:
    def __init__(self, database: Database) -> None:
        self._database = database

    def workers(self, cursor: int | None = None, limit: int = PAGE_SIZE) -> Page[Worker]:
        with self._database.reading() as session:
            running = session.scalars(select(JobRow).where(JobRow.status == "running"))
            job_of = {job.worker: job for job in running}
            now = clock(session)

            def as_worker(row: WorkerRow) -> Worker:
                job = job_of.get(row.name)
                return Worker(
                    id=row.id,
                    name=row.name,
                    device=row.device,
                    runtimes=row.runtimes,
                    online=now - row.heartbeat_at < OFFLINE_AFTER,
                    started_at=row.started_at,
                    heartbeat_at=row.heartbeat_at,
                    run_id=job.run_id if job else None,
                    job_title=job.job.title if job else None,
                )

            ready = select(WorkerRow).filter_by(state="ready")
            return page(session, WorkerRow, ready, as_worker, cursor, limit)

    def queue(self, cursor: int | None = None, limit: int = PAGE_SIZE) -> Page[QueuedJob]:
        with self._database.reading() as session:
            fleet = KnownWorkers.read(session)

            def as_queued(row: JobRow) -> QueuedJob:
                whose = {"run_id": row.run_id, "owner": row.owner, "queued_at": row.send_at}
                return QueuedJob(**dict(as_job(row, fleet)) | whose)

            queued = select(JobRow).filter_by(status="queued")
            return page(session, JobRow, queued, as_queued, cursor, limit, oldest_first=True)
