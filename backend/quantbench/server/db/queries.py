"""Find one row, or a page of them."""

import hashlib
from collections.abc import Callable, Collection
from datetime import datetime
from typing import Any, TypeVar

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from quantbench.errors import NotFound
from quantbench.protocol.resources import (
    Page,
)
from quantbench.server.db.engine import lock_name
from quantbench.server.db.tables import (
    LARGEST_ID,
    JobRow,
    ModelRow,
    Row,
)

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
            f"It may have been deleted. Look for it in the list of {noun}s.",
        )
    return row


def hashed_key(owner: str | None, idempotency_key: str | None, *request: object) -> str | None:
    """Two users may choose the same key."""
    parts = ascii((owner, idempotency_key, *request))
    return hashlib.sha256(parts.encode()).hexdigest() if idempotency_key else None


def made_with(session: Session, table: type[RowT], key: str | None) -> RowT | None:
    """The row with this hashed key. Others who ask for it wait until the transaction ends."""
    if key is None:
        return None
    lock_name(session.connection(), key)
    return session.scalar(select(table).filter_by(idempotency_key=key))


def newest_model(session: Session, name: str) -> ModelRow | None:
    return session.scalar(
        select(ModelRow).filter_by(name=name).order_by(ModelRow.version.desc()).limit(1)
    )


def seconds_worked(session: Session, run_ids: Collection[int]) -> dict[int, float]:
    """By run. Jobs that overlap count once, and a wait in the queue or for a retry not at all."""
    jobs = select(JobRow.run_id, JobRow.started_at, JobRow.ended_at).order_by(JobRow.started_at)
    seconds: dict[int, float] = {}
    counted_until: dict[int, datetime] = {}
    for run_id, start, end in session.execute(jobs.where(JobRow.run_id.in_(run_ids))):
        if start and end and end > (since := max(start, counted_until.get(run_id, start))):
            seconds[run_id] = seconds.get(run_id, 0) + (end - since).total_seconds()
            counted_until[run_id] = end
    return seconds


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
