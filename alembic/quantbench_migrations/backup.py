"""A whole installation as one tar file, which any later release restores onto either stack.

It holds `quantbench.json`, each table's rows as JSON Lines, and the files by their hashes. Rows are
restored into the schema that they came from, and then migrated like any other database.
"""

import io
import json
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import IO, Any, Literal

from alembic import command
from alembic.runtime.migration import MigrationContext
from pydantic import ValidationError
from sqlalchemy import JSON, Connection, DateTime, MetaData, Table, func, select, text

from quantbench.errors import BadInput, Conflict, NotFound
from quantbench.record import Record
from quantbench.server.artifacts import digests_in_use
from quantbench.server.installation import Installation
from quantbench.storage.local import DIGEST, Store, digest_of
from quantbench.storage.s3 import Bucket
from quantbench.version import __version__
from quantbench_migrations.migrate import migrating, refuse_unknown

_HEADER = "quantbench.json"
_VERSION_TABLE = "alembic_version"
_PASSING = ("workers", "holds", "sign_ins", "identity", _VERSION_TABLE)  # of no use at another time
_ROWS_AT_ONCE = 50


class Contents(Record):
    format: Literal[1] = 1
    version: str
    revision: str
    rows: dict[str, int]  # by table
    last_ids: dict[str, int]  # so that an id that was deleted is not given out again
    files: int
    missing: tuple[str, ...] = ()  # files that the store had lost


def back_up(installation: Installation, to: IO[bytes], scratch: Path) -> Contents:
    """Of one moment, while the service goes on."""
    with tarfile.open(fileobj=to, mode="w|", dereference=True) as archive:
        with installation.database.snapshot() as connection:
            tables = [each for each in _tables(connection) if each.name not in _PASSING]
            rows = {each.name: _add_table(archive, connection, each, scratch) for each in tables}
            last_ids = {each.name: _last_id(connection, each) for each in tables}
            revision = MigrationContext.configure(connection).get_current_revision()
            digests = sorted(digests_in_use(connection))
        missing = tuple(x for x in digests if not _add_file(archive, installation.store, x))
        contents = Contents(
            version=__version__,
            revision=str(revision),
            rows=rows,
            last_ids=last_ids,
            files=len(digests) - len(missing),
            missing=missing,
        )
        # Last, so that a backup that was cut short has none.
        _add(archive, _HEADER, io.BytesIO(contents.model_dump_json(indent=1).encode()))
    return contents


def restore(installation: Installation, backup: Path, scratch: Path) -> Contents:
    """Into an installation that is empty. If it fails, that stays so."""
    try:
        with tarfile.open(backup) as archive, migrating(installation.database.url) as config:
            connection = config.attributes["connection"]
            contents = Contents.model_validate_json(_member(archive, _HEADER).read())
            refuse_unknown(config, contents.revision, "backup")
            _drop_if_empty(connection)
            if _restore_files(archive, installation.store, scratch) != contents.files:
                raise tarfile.TarError("files are missing")
            command.upgrade(config, contents.revision)
            for table in (each for each in _tables(connection) if each.name in contents.rows):
                _restore_table(_member(archive, f"{table.name}.jsonl"), connection, table)
                _set_last_id(connection, table, contents.last_ids[table.name])
            command.upgrade(config, "head")
    except (tarfile.TarError, EOFError, KeyError, ValidationError, json.JSONDecodeError) as error:
        raise BadInput(
            f"'{backup}' is not a whole backup that this release can read ({error!s:.100}).",
            "Give a file that 'quantbench backup' wrote.",
        ) from error
    return contents


def _tables(connection: Connection) -> list[Table]:
    """As the database has them, each after those that it refers to."""
    metadata = MetaData()
    metadata.reflect(connection)
    return metadata.sorted_tables


def _add_table(
    archive: tarfile.TarFile, connection: Connection, table: Table, scratch: Path
) -> int:
    count, query = 0, select(table).order_by(table.c.id)
    with tempfile.TemporaryFile(dir=scratch) as lines:
        for row in connection.execute(query, execution_options={"yield_per": _ROWS_AT_ONCE}):
            lines.write(json.dumps(row._asdict(), default=_in_utc).encode() + b"\n")
            count += 1
        _add(archive, f"{table.name}.jsonl", lines)
    return count


def _in_utc(time: datetime) -> str:
    return (time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)).isoformat()


def _add_file(archive: tarfile.TarFile, store: Store | Bucket, digest: str) -> bool:
    try:
        with store.path(digest).open("rb") as file:
            _add(archive, f"files/{digest}", file)
    except NotFound:
        return False
    return True


def _add(archive: tarfile.TarFile, name: str, content: IO[bytes]) -> None:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode = content.seek(0, io.SEEK_END), 0o600
    content.seek(0)
    archive.addfile(entry, content)


def _member(archive: tarfile.TarFile, name: str | tarfile.TarInfo) -> IO[bytes]:
    if (content := archive.extractfile(name)) is None:
        raise tarfile.TarError(f"{name} is no file")
    return content


def _drop_if_empty(connection: Connection) -> None:
    tables = _tables(connection)
    for table in (each for each in tables if each.name not in _PASSING):
        if count := connection.scalar(select(func.count()).select_from(table)):
            raise Conflict(
                f"This installation is not empty: its table '{table.name}' has {count} rows.",
                "Restore into a new home, or a new database.",
            )
    ours = any(each.name == _VERSION_TABLE for each in tables)
    for table in reversed(tables if ours else []):
        table.drop(connection)


def _restore_files(archive: tarfile.TarFile, store: Store | Bucket, scratch: Path) -> int:
    entries = [each for each in archive if DIGEST.fullmatch(each.name.removeprefix("files/"))]
    for entry in entries:
        copy = scratch / (digest := entry.name.removeprefix("files/"))
        with copy.open("wb") as file:
            shutil.copyfileobj(_member(archive, entry), file)
        if digest_of(copy) != digest:
            raise tarfile.TarError(f"its file {digest:.12} is damaged")
        store.add(copy, digest)
        copy.unlink()
    return len(entries)


def _restore_table(lines: IO[bytes], connection: Connection, table: Table) -> None:
    for each in table.columns:
        if isinstance(each.type, JSON):
            each.type = JSON(none_as_null=True)
    times = [each.name for each in table.columns if isinstance(each.type, DateTime)]
    for rows in _some_at_a_time(lines):
        for row in rows:
            row.update({x: datetime.fromisoformat(row[x]) for x in times if row[x]})
        connection.execute(table.insert(), rows)


def _some_at_a_time(lines: IO[bytes]) -> Iterator[list[dict[str, Any]]]:
    while rows := [json.loads(line) for line in islice(lines, _ROWS_AT_ONCE)]:
        yield rows


def _last_id(connection: Connection, table: Table) -> int:
    if connection.dialect.name == "sqlite":
        query = "SELECT seq FROM sqlite_sequence WHERE name = :name"
    else:
        query = "SELECT pg_sequence_last_value(pg_get_serial_sequence(:name, 'id')::regclass)"
    counted = connection.scalar(text(query), {"name": table.name})
    return counted or connection.scalar(select(func.max(table.c.id))) or 0


def _set_last_id(connection: Connection, table: Table, last: int) -> None:
    if connection.dialect.name == "sqlite":
        queries = [
            "DELETE FROM sqlite_sequence WHERE name = :name",
            "INSERT INTO sqlite_sequence VALUES (:name, :last)",
        ]
    else:
        queries = ["SELECT setval(pg_get_serial_sequence(:name, 'id'), :last)"] if last else []
    for query in queries:
        connection.execute(text(query), {"name": table.name, "last": last})
