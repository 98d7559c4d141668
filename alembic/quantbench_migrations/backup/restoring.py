"""Bring back all of a backup that is whole.

Rows are restored into the schema that they came from, and then migrated like any other database.
"""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from alembic import command
from alembic.runtime.migration import MigrationContext
from pydantic import ValidationError
from sqlalchemy import JSON, Connection, DateTime, Table, func, select, update
from sqlalchemy.exc import DataError, IntegrityError

from quantbench.errors import BadInput, Conflict
from quantbench.server.db.tables import IdentityRow, ModelRow, Row, RunRow
from quantbench.server.installation import Installation
from quantbench.server.store.references import digests_in_use
from quantbench.server.verification import FileFault, file_faults
from quantbench_migrations.backup.archive import Contents, Reader, open_backup, unreadable
from quantbench_migrations.backup.tables import (
    PASSING,
    ROWS_AT_ONCE,
    VERSION_TABLE,
    all_tables,
    set_last_id,
)
from quantbench_migrations.migrate import migrating, refuse_unknown

Values = dict[str, Any]


class Restored(NamedTuple):
    contents: Contents  # with the counts of what came back
    lost_rows: dict[str, int]  # by table: the damaged ones, and those that refer to one
    lost_files: list[FileFault]


def restore(
    installation: Installation, path: Path, scratch: Path, *, adopt_store: bool = False
) -> Restored:
    """Into an installation that is empty. If it fails, that stays so."""
    with open_backup(path) as backup:
        contents = backup.contents
        may_use_store = adopt_store or _is_store_free(installation, backup)
        with migrating(installation.database.url) as config:
            connection = config.attributes["connection"]
            refuse_unknown(config, contents.revision, "backup")
            current = MigrationContext.configure(connection).get_current_revision()
            refuse_unknown(config, current, "database")
            _drop_if_empty(connection)
            if not may_use_store:
                raise BadInput(
                    "The store is not new, and another database may still use it.",
                    "Restore into a new one or, if that database is gone, add --adopt-store.",
                )
            files = _restore_files(backup, backup.digests, installation, scratch)
            try:
                command.upgrade(config, contents.revision)
                rows = _restore_rows(backup, connection)
                command.upgrade(config, "head")
            except (KeyError, ValidationError, IntegrityError, DataError) as error:
                raise unreadable(path, "its rows do not fit together") from error
            if contents.origin:
                connection.execute(update(IdentityRow).values(origin=contents.origin))
            lacking = digests_in_use(connection) - files
    installation.pairing.tie()
    return Restored(
        contents.model_copy(update={"rows": rows, "files": len(files)}),
        {name: lost for name, count in rows.items() if (lost := contents.rows[name] - count)},
        file_faults(installation, lacking),
    )


def mend(installation: Installation, path: Path, scratch: Path) -> tuple[int, list[FileFault]]:
    """Replace the store's damaged and missing files. Give how many, and those that stay so."""
    installation.pairing.refuse_if_marked_by_another()
    with open_backup(path) as backup:
        faults = file_faults(installation)
        mended = _restore_files(backup, [each.digest for each in faults], installation, scratch)
    return len(mended), [each for each in faults if each.digest not in mended]


def _is_store_free(installation: Installation, backup: Reader) -> bool:
    """The database that was backed up may live on, and need files that it has stored since."""
    pairing, mark = installation.pairing, installation.store.mark()
    stored = {each.digest for each in installation.store.listing()}
    if mark is None:  # a restore that failed has left its files
        is_known = 2 * len(stored.intersection(backup.digests)) > len(stored)
        return stored.issubset(backup.digests) or (pairing.share_a_folder and is_known)
    is_its_own = mark.startswith(f"{backup.contents.origin}-")
    return pairing.is_tied() or (pairing.share_a_folder and is_its_own)


def _drop_if_empty(connection: Connection) -> None:
    tables = all_tables(connection)
    for table in (each for each in tables if each.name not in PASSING):
        if count := connection.scalar(select(func.count()).select_from(table)):
            raise Conflict(
                f"This installation is not empty: its table '{table.name}' has {count} rows.",
                "Restore into a new data directory, or a new database.",
            )
    # Another program may have tables here too, and may use Alembic.
    names = {each.name for each in tables}
    if {VERSION_TABLE, ModelRow.__tablename__, RunRow.__tablename__} <= names:
        for table in reversed(tables):
            if table.name in (VERSION_TABLE, *Row.metadata.tables):
                table.drop(connection)
    elif VERSION_TABLE in names:
        raise Conflict("This database is another program's.", "Restore into a new one.")


def _restore_files(
    backup: Reader, digests: Collection[str], installation: Installation, scratch: Path
) -> set[str]:
    restored = set()
    for digest in digests:
        with (copy := scratch / digest).open("wb") as file:
            is_whole = backup.has_whole(digest, copy_to=file)
        if is_whole:
            restored.add(installation.store.add(copy, digest))
        copy.unlink()
    return restored


def _restore_rows(backup: Reader, connection: Connection) -> dict[str, int]:
    ids: dict[str, set[int]] = {}  # of the restored rows, by table
    for table in (each for each in all_tables(connection) if each.name in backup.contents.rows):
        for each in table.columns:
            if isinstance(each.type, JSON):
                each.type = JSON(none_as_null=True)
        ids[table.name] = set()
        usable = _usable(backup.rows(table.name), table, ids)
        while rows := list(islice(usable, ROWS_AT_ONCE)):
            connection.execute(table.insert(), rows)
        set_last_id(connection, table, backup.contents.last_ids[table.name])
    return {name: len(each) for name, each in ids.items()}


def _usable(rows: Iterable[Values], table: Table, ids: dict[str, set[int]]) -> Iterator[Values]:
    """Without those that refer to a lost row, or that show damage which no checksum has caught."""
    times = [each.name for each in table.columns if isinstance(each.type, DateTime)]
    parents = {key.parent.name: ids[key.column.table.name] for key in table.foreign_keys}
    for row in rows:
        if set(row) != set(table.columns.keys()):
            continue
        try:
            row.update({x: datetime.fromisoformat(row[x]) for x in times if row[x]})
        except ValueError:
            continue
        if all(row[name] is None or row[name] in known for name, known in parents.items()):
            ids[table.name].add(row["id"])
            yield row
