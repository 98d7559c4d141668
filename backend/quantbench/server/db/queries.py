"""Read rows, and turn them into the plain values of `resources`."""

from collections.abc import Callable
from typing import Any, TypeVar

from sqlalchemy import Select, select
from sqlalchemy.orm import Session, object_session

from quantbench.errors import NotFound
from quantbench.planning.dag import KINDS
from quantbench.protocol.resources import (
    Page,
    QueuedJob,
    Run,
    RunJob,
    RunQuery,
    RunSummary,
    StoredDataset,
    StoredModel,
    Worker,
)
from quantbench.server.db.engine import clock
from quantbench.server.db.search import holding, matching_runs, sorted_by_key
from quantbench.server.db.tables import (
    LARGEST_ID,
    DatasetRow,
    JobRow,
    ModelRow,
    Row,
    RunRow,
    WorkerRow,
)
from quantbench.server.queue.matching import OFFLINE_AFTER, Fleet
from quantbench.server.queue.tuning_trials import campaigns_of

RowT = TypeVar("RowT", bound=Row)
T = TypeVar("T")


def find(
    session: Session, table: type[RowT], row_id: int, *, lock: bool = False, keep: bool = False
) -> RowT:
    """Until the transaction ends, `lock` keeps out all writers, and `keep` those who would lock."""
    how: Any = {"read": True} if keep else lock
    row = session.get(table, row_id, with_for_update=how) if 0 < row_id <= LARGEST_ID else None
    if row is None:
        noun = table.__tablename__.removesuffix("s").replace("dataset", "data set")
        raise NotFound(
            f"There is no {noun} with the id {row_id}.",
            f"GET /api/v1/{table.__tablename__} lists those that exist.",
        )
    return row


def models(session: Session, cursor: int | None, limit: int, words: str) -> Page[StoredModel]:
    query = select(ModelRow).where(holding(words, ModelRow.name, ModelRow.filename, ModelRow.owner))
    return page(session, ModelRow, query, as_model, cursor, limit)


def newest_model(session: Session, name: str) -> ModelRow | None:
    return session.scalar(
        select(ModelRow).filter_by(name=name).order_by(ModelRow.version.desc()).limit(1)
    )


def datasets(session: Session, cursor: int | None, limit: int, words: str) -> Page[StoredDataset]:
    columns = DatasetRow.name, DatasetRow.filename, DatasetRow.owner
    query = select(DatasetRow).where(holding(words, *columns))
    return page(session, DatasetRow, query, as_dataset, cursor, limit)


def runs(session: Session, wanted: RunQuery) -> Page[RunSummary]:
    if wanted.sort in ("newest", "oldest"):
        query, cursor = matching_runs(wanted), wanted.cursor
    else:
        query, cursor = sorted_by_key(session, wanted), None
    is_rising = wanted.sort == "oldest"
    return page(
        session, RunRow, query, _as_run_summary, cursor, wanted.limit, oldest_first=is_rising
    )


def workers(session: Session, cursor: int | None, limit: int) -> Page[Worker]:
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


def queue(session: Session, cursor: int | None, limit: int) -> Page[QueuedJob]:
    fleet = Fleet.read(session)

    def as_queued(row: JobRow) -> QueuedJob:
        whose = {"run_id": row.run_id, "owner": row.owner, "queued_at": row.send_at}
        return QueuedJob(**dict(_as_job(row, fleet)) | whose)

    queued = select(JobRow).filter_by(status="queued")
    return page(session, JobRow, queued, as_queued, cursor, limit, oldest_first=True)


def as_model(row: ModelRow) -> StoredModel:
    return StoredModel.model_validate(row, from_attributes=True)


def as_dataset(row: DatasetRow) -> StoredDataset:
    return StoredDataset.model_validate(row, from_attributes=True)


def as_run(row: RunRow) -> Run:
    jobs = sorted(row.jobs, key=lambda each: KINDS.index(each.job.kind))  # added ones too
    session = object_session(row)
    fleet = Fleet.read(session) if session and any(x.status == "queued" for x in jobs) else None
    return Run(
        **dict(_as_run_summary(row)),
        jobs=tuple(_as_job(each, fleet) for each in jobs),
        tuning=tuple(each.standing() for each in campaigns_of(session, row)) if session else (),
    )


def _as_run_summary(row: RunRow) -> RunSummary:
    return RunSummary(
        id=row.id,
        status=row.status,
        failure=row.failure,
        model_id=row.model_id,
        model_name=row.model.name,
        model_version=row.model.version,
        data_id=row.data_id,
        calibration_id=row.calibration_id,
        created_at=row.created_at,
        started_at=row.started_at,
        ended_at=row.ended_at,
        has_result=row.has_result,
        recommendation=row.recommendation,
        owner=row.owner,
        schedule_id=row.schedule_id,
        note=row.note,
        speedup=row.speedup,
        **dict(row.tags or ()),
    )


def _as_job(row: JobRow, fleet: Fleet | None) -> RunJob:
    return RunJob(
        id=row.id,
        title=row.job.title,
        kind=row.job.kind,
        status=row.status,
        progress=row.progress if row.status == "running" else None,
        failure=row.failure,
        attempt=row.attempt,
        worker=row.worker,
        started_at=row.started_at,
        ended_at=row.ended_at,
        waits_for=fleet.awaited(row.need) if fleet and row.status == "queued" else None,
    )


def page(
    session: Session,
    table: type[RowT],
    query: Select[RowT],
    convert: Callable[[RowT], T],
    cursor: int | None,
    limit: int,
    *,
    oldest_first: bool = False,
) -> Page[T]:
    # By id and not by offset, so that rows added meanwhile neither repeat nor hide any.
    if cursor is not None:
        start = min(max(cursor, 0), LARGEST_ID)
        query = query.where(table.id >= start if oldest_first else table.id <= start)
    order = table.id.asc() if oldest_first else table.id.desc()
    rows = session.scalars(query.order_by(order).limit(limit + 1)).all()
    following = rows[limit].id if len(rows) > limit else None
    return Page(items=tuple(map(convert, rows[:limit])), next=following)
