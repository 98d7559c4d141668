"""Which database a store belongs to.

A clean-up deletes what its database does not know, so a store must serve only one. It bears that
database's identity as a mark. A store from before there were marks gets one only on evidence.
A copy of a database has its identity, so each file also has a hold in the one that stored it.
"""

from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, inspect, select

from quantbench.errors import BadInput
from quantbench.server.db.engine import Database
from quantbench.server.db.tables import HoldRow, IdentityRow
from quantbench.server.store.references import digests_in_use
from quantbench.storage.local import SharedStore
from quantbench.storage.s3 import Bucket

_REMEDY = (
    "Check QUANTBENCH_HOME, QUANTBENCH_DATABASE_URL and QUANTBENCH_STORE_URL. If its database "
    "is lost, restore a backup. If no other database needs its files, run 'quantbench migrate "
    "--adopt-store', which lets a clean-up delete those that this one does not use."
)
_LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)


class Identity(NamedTuple):
    origin: str
    copy: str

    @property
    def mark(self) -> str:
        return f"{self.origin}-{self.copy}"


def identity_of(connection: Connection) -> Identity | None:
    """None for a database that is yet to be migrated."""
    if not inspect(connection).has_table(IdentityRow.__tablename__):
        return None
    return Identity(*connection.execute(select(IdentityRow.origin, IdentityRow.copy)).one())


class Pairing:
    def __init__(self, database: Database, store: SharedStore | Bucket) -> None:
        self._database, self._store = database, store

    @property
    def share_a_folder(self) -> bool:
        """As in an embedded home, where no setting can have brought strangers together."""
        url = self._database.url
        is_local = url.get_backend_name() == "sqlite" and isinstance(self._store, SharedStore)
        return (
            is_local
            and Path(str(url.database)).parent.resolve() == self._store.root.parent.resolve()
        )

    def is_tied(self) -> bool:
        return self._bears(self._store.mark())

    def refuse_if_marked_by_another(self) -> None:
        """Before storing, since the other's clean-up would take what is stored."""
        if (mark := self._store.mark()) is not None and not self._bears(mark):
            raise BadInput("This store belongs to another database.", _REMEDY)

    def require_tie(self) -> None:
        """Before deleting."""
        if not self.is_tied():
            self.refuse_if_marked_by_another()
            self._store.check()
            raise BadInput(
                "Nothing shows that this store is this database's alone, so nothing is deleted.",
                _REMEDY,
            )

    def refuse_files_of_a_copy(self, unused: Iterable[str]) -> None:
        """Before deleting. They must have been listed already, since holds come earlier."""
        with self._database.reading() as session:
            unknown = set(unused).difference(session.scalars(select(HoldRow.digest)))
        if count := sum(map(self._store.has, unknown)):  # or another clean-up has taken them
            raise BadInput(
                f"This database never stored {count:,} of the store's files, so nothing is "
                "deleted. It may be an older copy of the one that did.",
                _REMEDY,
            )

    def belong_together(self) -> bool:
        """Raises if they plainly do not. False means that it cannot be told."""
        self.refuse_if_marked_by_another()
        if self.is_tied():
            return True
        stored = {each.digest for each in self._store.listing()}  # first, since holds come earlier
        with self._database.reading() as session:
            used = digests_in_use(connection := session.connection())
            has_holds = inspect(connection).has_table(HoldRow.__tablename__)
            unknown = (
                stored - used - set(session.scalars(select(HoldRow.digest)) if has_holds else ())
            )
        has_most = 2 * len(used & stored) > len(used)
        if unknown and not has_most:
            raise BadInput(
                f"This store seems to belong to another database: this one does not know "
                f"{len(unknown):,} of its {len(stored):,} files.",
                _REMEDY,
            )
        # Unknown files are either of deleted runs, or those of a database that this is a copy of.
        is_explained = not unknown or (self.share_a_folder and 2 * len(unknown) < len(stored))
        return (has_most or not used) and is_explained

    def tie_on_evidence(self) -> None:
        if not self.is_tied() and self.belong_together():
            self.tie()

    def tie(self) -> None:
        """All that the store has by now is this database's."""
        stored = {each.digest for each in self._store.listing()}
        with self._database.reading() as session:
            identity = identity_of(session.connection())
            own = stored | digests_in_use(session.connection())  # a missing one may be mended
            unheld = own.difference(session.scalars(select(HoldRow.digest)))
        with self._database.writing() as session:
            session.add_all(HoldRow(digest=each, at=_LONG_AGO) for each in unheld)
        assert identity, "it has been migrated"
        self._store.set_mark(identity.mark)

    def _bears(self, mark: str | None) -> bool:
        with self._database.reading() as session:
            identity = identity_of(session.connection())
        return identity is not None and mark == identity.mark
