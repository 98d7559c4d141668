"""Look for damage in an installation's database and store. Nothing is changed."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sqlalchemy import Executable, select
from sqlalchemy.orm import Session

from quantbench.errors import Damaged, NotFound
from quantbench.server.db.tables import Row
from quantbench.server.installation import Installation
from quantbench.server.store.references import digests_in_use, users_of

_USERS_SHOWN = 5


class FileFault(NamedTuple):
    digest: str
    state: str  # damaged or missing
    users: list[str]

    def __str__(self) -> str:
        more = ", …" if len(self.users) > _USERS_SHOWN else ""
        users = ", ".join(self.users[:_USERS_SHOWN]) + more
        return f"The file {self.digest:.12} is {self.state}. It belongs to {users}."


def file_faults(
    installation: Installation, digests: Iterable[str] | None = None
) -> list[FileFault]:
    """Of these files, or else of all that are in use."""
    if digests is None:
        with installation.database.reading() as session:
            digests = digests_in_use(session.connection())
    states = {}
    for digest in sorted(digests):
        try:
            installation.store.verify(digest)
        except (Damaged, NotFound) as error:
            states[digest] = "damaged" if isinstance(error, Damaged) else "missing"
    with installation.database.reading() as session:
        users = users_of(session.connection(), states)
    # One that has no user now was deleted meanwhile.
    return [FileFault(each, state, users[each]) for each, state in states.items() if users[each]]


def database_faults(installation: Installation, *, is_migrated: bool) -> Iterator[str]:
    """Only the rows of a migrated database can be read as this release's."""
    with installation.database.reading() as session:
        connection = session.connection()
        if connection.dialect.name == "sqlite":
            found = connection.exec_driver_sql("PRAGMA integrity_check(10)").scalars()
            yield from (f"The database's file is damaged: {x}" for x in found if x != "ok")
        if is_migrated:
            yield from _unreadable_rows(session)


def _unreadable_rows(session: Session) -> Iterator[str]:
    for table in Row.metadata.sorted_tables:
        if not _is_readable(session, select(table)):
            for row_id in session.scalars(select(table.c.id)).all():
                if not _is_readable(session, select(table).where(table.c.id == row_id)):
                    yield f"Row {row_id} of the table '{table.name}' cannot be read."


def _is_readable(session: Session, query: Executable) -> bool:
    try:
        with session.execute(query, execution_options={"yield_per": 50}) as rows:
            deque(rows, maxlen=0)
    except ValueError:  # of JSON, of a time, or from pydantic
        return False
    return True
