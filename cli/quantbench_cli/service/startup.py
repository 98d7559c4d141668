"""What the commands that work on an installation do first."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import inspect, select
from sqlalchemy.exc import DBAPIError

from quantbench.errors import BadInput, Unreachable
from quantbench.server.db.engine import Database, database_url, gist_of
from quantbench.server.db.tables import DatasetRow, ModelRow
from quantbench.server.installation import Installation
from quantbench.settings import Settings
from quantbench.storage.disks import network_file_system, note_use
from quantbench.storage.s3 import Bucket
from quantbench_migrations.migrate import upgrade
from quantbench_workers.process.environment import hide_from_children

log = logging.getLogger(__name__)


@contextmanager
def open_installation(
    settings: Settings, *, migrate: bool = True, adopt_store: bool = False
) -> Iterator[Installation]:
    """Give the installation with its folders made, its schema up to date and its queue declared.

    Migrating also ties the store to the database, and refuses one that is another's.
    """
    with closing(Installation(settings)) as installation:
        for folder, setting in [(settings.home, "HOME"), (installation.store.root, "STORE_URL")]:
            try:
                folder.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise BadInput(
                    f"Cannot make the folder {folder}: {error.strerror}.",
                    f"Set QUANTBENCH_{setting} to a folder that you can write to.",
                ) from error
        _note_disks(installation)
        try:
            installation.database.check()
            if migrate:
                upgrade(installation.database.url)
        except DBAPIError as error:
            raise _cannot_use("database", error) from error
        try:
            installation.broker.declare()
        except DBAPIError as error:
            raise _cannot_use("broker", error) from error
        if isinstance(installation.store, Bucket) or not _has_uploads(installation):
            installation.store.create()
        if adopt_store:
            installation.pairing.tie()
        elif migrate:
            installation.pairing.tie_on_evidence()
        yield installation


@contextmanager
def open_existing(settings: Settings, *, migrate: bool) -> Iterator[Installation]:
    """For a command to which a new, empty installation can only mean a wrong setting."""
    url, remedy = database_url(settings), "Check --home and QUANTBENCH_DATABASE_URL."
    if url.get_backend_name() == "sqlite" and not Path(str(url.database)).exists():
        raise BadInput(f"There is no database at {url.database}.", remedy)
    with closing(Database(url)) as database:
        try:
            with database.reading() as session:
                has_tables = inspect(session.connection()).has_table(ModelRow.__tablename__)
        except DBAPIError as error:
            raise _cannot_use("database", error) from error
    if not has_tables:
        raise BadInput(f"The database '{url.database}' has none of quantbench's tables.", remedy)
    try:
        with open_installation(settings, migrate=migrate) as installation:
            yield installation
    except DBAPIError as error:
        raise _cannot_use("database", error) from error


def has_only_run_locally(settings: Settings) -> bool:
    """Its home then has a cache, and nothing of a service."""
    parts = (settings.home / name for name in ("quantbench.db", "store"))
    has_service = settings.database_url or settings.store_url or any(map(Path.exists, parts))
    return not has_service and (settings.home / "cache").is_dir()


def begin_service(settings: Settings) -> None:
    """Show quantbench's own news, and only the warnings of its libraries."""
    hide_from_children()
    handler = logging.StreamHandler()
    is_json = settings.log_format == "json"
    plain = logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S")
    handler.setFormatter(_json_lines() if is_json else plain)
    logging.basicConfig(handlers=[handler])
    for name in ("quantbench", "quantbench_cli", "quantbench_workers.tasks"):
        logging.getLogger(name).setLevel(logging.INFO)
    if is_json:
        logging.getLogger("quantbench.requests").setLevel(logging.DEBUG)


def _note_disks(installation: Installation) -> None:
    database = installation.database.folder
    note_use(*filter(None, [installation.settings.home, installation.store.root, database]))
    for folder in set(filter(None, [database, installation.broker.folder])):
        if kind := network_file_system(folder):
            log.warning(
                "%s is on %s, where SQLite's files are damaged if two machines use them. Keep the "
                "server and its workers on one machine, or use Postgres and Redis.",
                folder,
                kind,
            )


def _has_uploads(installation: Installation) -> bool:
    with installation.database.reading() as session:
        has_tables = inspect(session.connection()).has_table(ModelRow.__tablename__)
        return has_tables and any(
            session.scalar(select(x.id).limit(1)) for x in (ModelRow, DatasetRow)
        )


def _json_lines() -> logging.Formatter:
    from structlog import processors, stdlib

    return stdlib.ProcessorFormatter(
        foreign_pre_chain=[
            processors.TimeStamper(fmt="iso", utc=True),
            stdlib.add_log_level,
            stdlib.add_logger_name,
            stdlib.ExtraAdder(),
            processors.format_exc_info,
        ],
        processors=[stdlib.ProcessorFormatter.remove_processors_meta, processors.JSONRenderer()],
    )


def _cannot_use(part: str, error: DBAPIError) -> Unreachable:
    return Unreachable(
        f"The {part} cannot be used: {gist_of(error)}.",
        f"Check QUANTBENCH_{part.upper()}_URL or, if that is unset, the data directory.",
    )
