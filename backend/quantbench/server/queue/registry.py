"""The table of workers. Each keeps its own row fresh, since not every broker can ping them."""

from collections.abc import Mapping
from datetime import timedelta

from sqlalchemy import delete, select, update

from quantbench.protocol.resources import RuntimeReport
from quantbench.server.db.engine import Database, clock
from quantbench.server.db.tables import WorkerRow

SECONDS_BETWEEN_CHECK_INS = 5
_FORGET_AFTER = timedelta(days=1)


def check_in(
    database: Database, name: str, device: str, runtimes: Mapping[str, RuntimeReport] | None
) -> None:
    """`runtimes` is None while the worker is still finding out."""
    with database.writing() as session:
        now = clock(session)
        known = session.scalar(select(WorkerRow).filter_by(name=name))
        row = known or WorkerRow(name=name, started_at=now)
        row.device, row.runtimes, row.heartbeat_at = device, dict(runtimes or {}), now
        row.state = "starting" if runtimes is None else "ready"
        session.add(row)


def check_out(database: Database, name: str) -> None:
    with database.writing() as session:
        session.execute(update(WorkerRow).filter_by(name=name).values(state="left"))


def forget_long_gone(database: Database) -> None:
    with database.writing() as session:
        long_ago = clock(session) - _FORGET_AFTER
        session.execute(delete(WorkerRow).where(WorkerRow.heartbeat_at < long_ago))
