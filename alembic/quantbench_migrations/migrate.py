"""Bring a database up to date. Any number of processes may do so at once."""

from collections.abc import Iterator
from contextlib import contextmanager

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection

from quantbench.errors import QuantbenchError, Unsupported
from quantbench.server.db.engine import lock_name, open_engine
from quantbench.version import __version__


def upgrade(url: URL) -> None:
    """Apply the missing migrations: all of them or, if one fails, none."""
    with migrating(url) as config:
        current = MigrationContext.configure(config.attributes["connection"]).get_current_revision()
        refuse_unknown(config, current, "database")
        command.upgrade(config, "head")
        _check_references(config.attributes["connection"])


def is_up_to_date(connection: Connection) -> bool:
    """Raises for a database of a newer release."""
    config, current = (
        _config(connection),
        MigrationContext.configure(connection).get_current_revision(),
    )
    refuse_unknown(config, current, "database")
    return current == ScriptDirectory.from_config(config).get_current_head()


@contextmanager
def migrating(url: URL) -> Iterator[Config]:
    """Give what Alembic's commands need, inside one transaction that keeps other migrators out."""
    # With foreign keys on, SQLite deletes the child rows of a table that is copied to be altered.
    engine = open_engine(url, foreign_keys=False)
    try:
        with engine.begin() as connection:
            lock_name(connection, "quantbench migrations")
            yield _config(connection)
    finally:
        engine.dispose()


def refuse_unknown(config: Config, current: str | None, what: str) -> None:
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    if current is not None and current not in known:
        raise Unsupported(
            f"The {what} is at revision {current}, of a newer release than this, {__version__}.",
            "Upgrade quantbench. Nothing was changed.",
        )


def _config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "quantbench_migrations:")
    return config


def _check_references(connection: Connection) -> None:
    if connection.dialect.name != "sqlite":
        return
    if broken := connection.exec_driver_sql("PRAGMA foreign_key_check").first():
        raise QuantbenchError(
            f"The table '{broken[0]}' refers to a missing row of '{broken[2]}'.",
            "The database was left as it was. Please report this.",
        )
