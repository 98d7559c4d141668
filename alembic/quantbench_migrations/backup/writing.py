"""Write a backup, read it back, and put it in the place of the last one unless that was better."""

import fcntl
import os
import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from alembic.runtime.migration import MigrationContext
from sqlalchemy import Connection, Table, select

from quantbench.atomic import sync
from quantbench.errors import BadInput, Damaged, NotFound
from quantbench.server.installation import Installation
from quantbench.server.store.pairing import identity_of
from quantbench.server.store.references import digests_in_use
from quantbench.server.verification import database_faults
from quantbench.storage.hashes import DIGEST
from quantbench.version import __version__
from quantbench_migrations.backup.archive import Contents, Writer, as_line, open_backup
from quantbench_migrations.backup.tables import PASSING, ROWS_AT_ONCE, all_tables, last_id
from quantbench_migrations.migrate import is_up_to_date

_SQLITE = b"SQLite format 3\0"  # how such a file starts
_UNFINISHED = ".backup.partial"
_SECONDS_TO_LOCK = 60  # far longer than from making a file to locking it


class BackedUp(NamedTuple):
    contents: Contents
    path: Path
    why_beside: str | None  # the older one, which it would have replaced
    database_faults: list[str]


def back_up(
    installation: Installation, to: Path, scratch: Path, *, force: bool = False
) -> BackedUp:
    """Of one moment, while the service goes on. Files that are not whole are left out."""
    _refuse_own_file(to)
    with installation.database.reading() as session:
        is_migrated = is_up_to_date(session.connection())
    in_database = list(database_faults(installation, is_migrated=is_migrated))
    with _unfinished_file(to.parent) as (partial, output):
        try:
            installation.pairing.belong_together()
            contents = _write(installation, output, scratch)
        except (ValueError, Damaged) as error:
            if not in_database:
                raise
            raise Damaged(
                "\n".join(in_database), f"'{to}' was left as it was. Mend or delete those rows."
            ) from error
        output.flush()
        os.fsync(output.fileno())
        with open_backup(partial) as written:
            if faults := written.faults():
                raise Damaged(
                    f"The backup does not read back as it was written. {' '.join(faults)}",
                    f"'{to}' was left as it was. Check the disks, and try again.",
                )
        why_beside = None if force else _why_worse(contents, than=to)
        if in_database and to.exists() and not force:
            why_beside = "may have rows that are damaged in this one"
        path = partial.replace(_beside(to, contents) if why_beside else to)
    sync(to.parent)
    return BackedUp(contents, path, why_beside, in_database)


def _refuse_own_file(to: Path) -> None:
    """FILE is easily taken for what is to be backed up."""
    if not to.is_file():
        return
    with to.open("rb") as file:
        is_database = file.read(len(_SQLITE)) == _SQLITE
    if is_database or DIGEST.fullmatch(to.name):
        raise BadInput(
            f"'{to}' is a {'database' if is_database else 'stored file'}, and would be replaced.",
            "Name the file to write, such as backup.tar. --home says what to back up.",
        )


def _beside(to: Path, contents: Contents) -> Path:
    """An earlier one there may be the only backup of what was stored after `to` was written."""
    path = to.with_name(f"{to.name}.new")
    return _beside(path, contents) if _why_worse(contents, than=path) else path


def _write(installation: Installation, to: IO[bytes], scratch: Path) -> Contents:
    with tarfile.open(fileobj=to, mode="w|") as archive:
        writer = Writer(archive)
        with installation.database.snapshot() as connection:
            revision = MigrationContext.configure(connection).get_current_revision()
            tables = [each for each in all_tables(connection) if each.name not in PASSING]
            digests, identity = sorted(digests_in_use(connection)), identity_of(connection)
            contents = Contents(
                version=__version__,
                revision=str(revision),
                origin=identity.origin if identity else None,
                rows={each.name: _add_table(writer, connection, each, scratch) for each in tables},
                last_ids={each.name: last_id(connection, each) for each in tables},
                files=len(digests),
            )
        writer.add_index(contents)
        missing = tuple(each for each in digests if not _add_file(writer, installation, each))
        contents = contents.model_copy(
            update={"files": len(digests) - len(missing), "missing": missing}
        )
        writer.add_index(contents, is_last=True)
    return contents


def _add_table(writer: Writer, connection: Connection, table: Table, scratch: Path) -> int:
    count, query = 0, select(table).order_by(table.c.id)
    with tempfile.TemporaryFile(dir=scratch) as lines:
        for row in connection.execute(query, execution_options={"yield_per": ROWS_AT_ONCE}):
            lines.write(as_line(row._asdict()))
            count += 1
        writer.add_table(table.name, lines)
    return count


def _add_file(writer: Writer, installation: Installation, digest: str) -> bool:
    try:
        path = installation.store.path(digest)
    except (NotFound, Damaged):
        return False
    with path.open("rb") as file:
        writer.add_file(digest, file)
    return True


def _why_worse(new: Contents, than: Path) -> str | None:
    try:
        with open_backup(than) as backup:
            old = backup.contents
    except FileNotFoundError:
        return None
    except BadInput:
        return "may have files that this one lacks" if new.missing else None
    if old.origin and old.origin != new.origin:
        return "is of another installation"
    if any(new.last_ids.get(table, last) < last for table, last in old.last_ids.items()):
        return "is of a database that had come further than this one"
    if set(new.missing) - set(old.missing):
        return "may have files that this one lacks"
    return None


@contextmanager
def _unfinished_file(folder: Path) -> Iterator[tuple[Path, IO[bytes]]]:
    """Only its owner can read it. If this process is killed, the next backup removes it."""
    for each in folder.glob(f".*{_UNFINISHED}"):
        with suppress(OSError), each.open("r+b") as other:
            if (facts := each.stat()).st_size or time.time() - facts.st_mtime > _SECONDS_TO_LOCK:
                fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)  # fails while it is written
                each.unlink()
    descriptor, name = tempfile.mkstemp(_UNFINISHED, ".", folder)
    try:
        with os.fdopen(descriptor, "wb") as output:
            fcntl.flock(output, fcntl.LOCK_EX)
            yield Path(name), output
    finally:
        Path(name).unlink(missing_ok=True)
