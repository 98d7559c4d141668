"""Connections and transactions. All that differs between SQLite and Postgres is here."""

import sqlite3
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, func, make_url, select, text
from sqlalchemy.exc import ArgumentError, InterfaceError, InternalError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from sqlalchemy.orm import Session

from quantbench.errors import BadInput
from quantbench.extras import how_to_add
from quantbench.server.db.columns import UtcDateTime
from quantbench.settings import Settings
from quantbench.storage.disks import full_disk

SQLITE_BUSY_SECONDS = 30
_POSTGRES_OPTIONS = {
    # Behind a pooler, the next transaction may get a connection that lacks what was prepared.
    "prepare_threshold": None,
    "connect_timeout": 10,
    # A cable that is pulled sends no goodbye, and the system's own patience lasts hours.
    "tcp_user_timeout": 30_000,
    "keepalives_idle": 15,
    "keepalives_interval": 5,
}
# A worker that freezes while it holds a lock would otherwise hold up everyone, for ever.
_END_IF_FROZEN = "SET LOCAL idle_in_transaction_session_timeout = '20s'"

DATABASE_AWAY = (OperationalError, InterfaceError, InternalError, PoolTimeout)


class Database:
    def __init__(self, url: URL) -> None:
        self.url = url
        self._engine = open_engine(url)

    @property
    def folder(self) -> Path | None:
        """Of an SQLite file."""
        is_sqlite = self._engine.dialect.name == "sqlite"
        return Path(self.url.database or "").absolute().parent if is_sqlite else None

    @contextmanager
    def reading(self) -> Iterator[Session]:
        """A transaction that does not wait for writers."""
        with Session(self._engine.execution_options(only_reads=True)) as session:
            yield session

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """A transaction that commits when the block ends, unless it raises."""
        with Session(self._engine) as session, session.begin():
            if self._engine.dialect.name != "sqlite":
                session.execute(text(_END_IF_FROZEN))
            yield session

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """Sees the database as it was at its first query, however long it is kept."""
        is_sqlite = self._engine.dialect.name == "sqlite"
        options: Any = {"only_reads": True} if is_sqlite else {"isolation_level": "REPEATABLE READ"}
        with self._engine.execution_options(**options).begin() as connection:
            yield connection

    def check(self) -> None:
        with self.reading() as session:
            clock(session)

    def close(self) -> None:
        self._engine.dispose()


def database_url(settings: Settings) -> URL:
    if settings.database_url is None:
        return URL.create("sqlite", database=str(settings.home / "quantbench.db"))
    # The messages leave the URL out, since it may hold a password.
    remedy = "Give postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE, or unset it."
    try:
        url = make_url(settings.database_url)
    except (ArgumentError, ValueError) as error:
        raise BadInput("QUANTBENCH_DATABASE_URL is not a URL.", remedy) from error
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(drivername="sqlite")
    raise BadInput("QUANTBENCH_DATABASE_URL names neither Postgres nor an SQLite file.", remedy)


def open_engine(url: URL, *, foreign_keys: bool = True) -> Engine:
    if url.get_backend_name() == "sqlite":
        return _open_sqlite(url, foreign_keys)
    try:
        return create_engine(url, pool_pre_ping=True, connect_args=_POSTGRES_OPTIONS)
    except ImportError as error:
        raise BadInput("The Postgres driver is not installed.", how_to_add("postgres")) from error


def gist_of(error: Exception) -> str:
    """Without the statement and its values, which SQLAlchemy adds."""
    cause: object = getattr(error, "orig", error)
    return str(full_disk(error) or cause).partition("\n")[0]


def clock(session: Session) -> datetime:
    """Read the database's clock: the only one that all machines share."""
    if session.connection().dialect.name == "sqlite":
        now = func.strftime("%Y-%m-%d %H:%M:%f", "now", type_=UtcDateTime)
    else:
        now = func.clock_timestamp(type_=UtcDateTime)
    return session.scalars(select(now)).one()


def lock_name(connection: Connection, name: str) -> None:
    """Keep out others who lock the same name until this transaction ends."""
    if connection.dialect.name != "sqlite":  # where writers already take turns
        connection.execute(select(func.pg_advisory_xact_lock(zlib.crc32(name.encode()))))


def _open_sqlite(url: URL, foreign_keys: bool) -> Engine:
    engine = create_engine(url, connect_args={"timeout": SQLITE_BUSY_SECONDS})

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None  # the driver's own BEGIN comes too late; see `begin`
        _switch_to_wal(connection)
        # Its own knows only ASCII, so a search for "é" would miss "É".
        connection.create_function("lower", 1, lambda x: x and x.lower(), deterministic=True)
        connection.execute(f"PRAGMA foreign_keys = {'ON' if foreign_keys else 'OFF'}")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # A writer locks first, so that what it has read still holds when it writes.
        only_reads = connection.get_execution_options().get("only_reads")
        connection.exec_driver_sql("BEGIN" if only_reads else "BEGIN IMMEDIATE")

    return engine


def _switch_to_wal(connection: sqlite3.Connection) -> None:
    # When several processes open a new file at once, this fails without waiting for its turn.
    deadline = time.monotonic() + SQLITE_BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.05)
