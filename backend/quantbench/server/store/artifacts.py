"""The installation's files: keep them, lend them to a job, and delete those that nothing uses.

A file is held in the database before it is stored, and referred to soon after. A clean-up deletes
each file under the same lock as a hold is taken, so it never takes one that is about to be used.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta
from pathlib import Path

from sqlalchemy import delete, exists, select

from quantbench.protocol.resources import Cleaned
from quantbench.server.db.engine import Database, clock, lock_name
from quantbench.server.db.tables import HoldRow
from quantbench.server.store.pairing import Pairing
from quantbench.server.store.references import digests_in_use
from quantbench.storage.downloads import Downloads
from quantbench.storage.hashes import digest_of
from quantbench.storage.local import Store
from quantbench.storage.s3 import Bucket

GRACE = timedelta(hours=6)  # far longer than it takes from storing a file to referring to it

_LOCK = "artifacts"
_IDS_AT_ONCE = 500


class Artifacts:
    def __init__(
        self, database: Database, store: Store | Bucket, pairing: Pairing, downloads: Downloads
    ) -> None:
        self._database, self._store = database, store
        self._pairing, self._downloads = pairing, downloads

    def keep(self, path: Path, digest: str | None = None) -> str:
        """Store a file that nobody will change again, and that a row will soon refer to."""
        self._pairing.refuse_if_marked_by_another()
        digest = digest or digest_of(path)
        with self._database.writing() as session:
            lock_name(session.connection(), _LOCK)
            session.add(HoldRow(digest=digest, at=clock(session)))
        return self._store.add(path, digest)

    def path(self, digest: str) -> Path:
        return self._store.path(digest)

    def lend(self, digests: Iterable[str], to: Store) -> None:
        """Fill a job's own store. Its processes open uploads, and so get no way to the real one."""
        for digest in digests:
            if not to.has(digest):
                to.link(self._store.path(digest, to.verifier), digest)

    def collect(self, digests: Iterable[str], made: Store) -> None:
        """Keep what a job has made."""
        for digest in digests:
            self.keep(made.path(digest), digest)

    def clean_up(self, grace: timedelta = GRACE) -> Cleaned:
        self._pairing.require_tie()
        with self._database.reading() as session:
            before = clock(session) - grace
            used = digests_in_use(session.connection())
        unused = {each.digest: each for each in self._store.listing() if each.digest not in used}
        self._pairing.refuse_files_of_a_copy(unused)
        downloaded = self._downloads.trim(limit_bytes=0)
        files, size_bytes = len(downloaded), sum(downloaded)
        for each in unused.values():
            if each.changed_at >= before.timestamp():
                continue
            with self._database.writing() as session:
                lock_name(session.connection(), _LOCK)
                is_held = exists().where(HoldRow.digest == each.digest, HoldRow.at >= before)
                if not session.scalar(select(is_held)):
                    self._store.delete(each.digest)
                    files, size_bytes = files + 1, size_bytes + each.size_bytes
        self._store.delete_unfinished(before.timestamp())
        # Much later, since another clean-up may have started earlier than this one.
        self._drop_holds(before - 7 * GRACE, one_stays_for=used.union(unused))
        return Cleaned(files=files, size_bytes=size_bytes)

    def _drop_holds(self, before: datetime, one_stays_for: set[str]) -> None:
        query = select(HoldRow.id, HoldRow.digest).where(HoldRow.at < before).order_by(HoldRow.id)
        with self._database.reading() as session:
            old = session.execute(query).all()
        newest = {digest: hold for hold, digest in old if digest in one_stays_for}
        ids = [hold for hold, digest in old if newest.get(digest) != hold]
        for start in range(0, len(ids), _IDS_AT_ONCE):
            with self._database.writing() as session:
                some = ids[start : start + _IDS_AT_ONCE]
                session.execute(delete(HoldRow).where(HoldRow.id.in_(some)))
