"""The installation's files: keep them, lend them to a job, and delete those that nothing uses.

A file is held in the database before it is stored, and referred to soon after. A clean-up deletes
each file under the same lock as a hold is taken, so it never takes one that is about to be used.
"""

from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from pathlib import Path

from pydantic import BaseModel
from sqlalchemy import Connection, column, delete, exists, select, table
from sqlalchemy.types import JSON

from quantbench.errors import QuantbenchError
from quantbench.protocol.resources import Cleaned
from quantbench.server.db.engine import Database, clock, lock_name
from quantbench.server.db.tables import HoldRow
from quantbench.storage.local import DIGEST, Store, digest_of
from quantbench.storage.s3 import Bucket

GRACE = timedelta(hours=6)  # far longer than it takes from storing a file to referring to it

_LOCK = "artifacts"
# A result's files are those of its jobs' outcomes, or of earlier ones if it is being retried.
# Uploads come first: a run outlives the upload that it was started from, and never the reverse.
_REFERENCES = {
    "models": ("manifest",),
    "datasets": ("manifest",),
    "runs": ("request", "result"),
    "jobs": ("outcome",),
}


def digests_in(value: object) -> Iterator[str]:
    """Of every manifest within a record, or within its JSON."""
    if isinstance(value, BaseModel):
        yield from digests_in(value.model_dump())
    elif isinstance(value, Mapping):
        for key, each in value.items():
            if key in ("files", "companions") and _is_list_of_files(each):
                yield from each.values()
            else:
                yield from digests_in(each)
    elif isinstance(value, list | tuple) and not (value and isinstance(value[0], float)):
        yield from (digest for each in value for digest in digests_in(each))


def _is_list_of_files(value: object) -> bool:
    """And not, say, what is known of a variant that a user has named "files"."""
    return isinstance(value, Mapping) and all(
        isinstance(each, str) and DIGEST.fullmatch(each) for each in value.values()
    )


def digests_in_use(connection: Connection) -> set[str]:
    used: set[str] = set()
    for name, columns in _REFERENCES.items():
        query = select(table(name, *(column(each, JSON) for each in columns)))
        for row in connection.execute(query, execution_options={"yield_per": 50}):
            used.update(digests_in(tuple(row)))
    return used


class Artifacts:
    def __init__(self, database: Database, store: Store | Bucket) -> None:
        self._database, self._store = database, store

    def keep(self, path: Path, digest: str | None = None) -> str:
        """Store a file that nobody will change again, and that a row will soon refer to."""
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
                to.link(self._store.path(digest), digest)

    def collect(self, digests: Iterable[str], made: Store) -> None:
        """Keep what a job has made."""
        for digest in digests:
            if digest_of(made.path(digest)) != digest:
                raise QuantbenchError(
                    f"The file {digest:.12} changed after it was made.", "Check the worker's disk."
                )
            self.keep(made.path(digest), digest)

    def clean_up(self, grace: timedelta = GRACE) -> Cleaned:
        with self._database.reading() as session:
            before = clock(session) - grace
            used = digests_in_use(session.connection())
        files = size_bytes = 0
        for each in self._store.listing():
            if each.digest in used or each.changed_at >= before.timestamp():
                continue
            with self._database.writing() as session:
                lock_name(session.connection(), _LOCK)
                is_held = exists().where(HoldRow.digest == each.digest, HoldRow.at >= before)
                if not session.scalar(select(is_held)):
                    self._store.delete(each.digest)
                    files, size_bytes = files + 1, size_bytes + each.size_bytes
        self._store.delete_unfinished(before.timestamp())
        with self._database.writing() as session:
            # Much later, since another clean-up may have started earlier than this one.
            session.execute(delete(HoldRow).where(HoldRow.at < before - 7 * GRACE))
        return Cleaned(files=files, size_bytes=size_bytes)
