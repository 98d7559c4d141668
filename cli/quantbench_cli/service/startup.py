"""What `serve` and `worker` both do first."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager

from sqlalchemy.exc import DBAPIError

from quantbench.errors import BadInput, Unreachable
from quantbench.installation import Installation
from quantbench.settings import Settings
from quantbench_migrations.migrate import upgrade


@contextmanager
def open_installation(settings: Settings) -> Iterator[Installation]:
    """Give the installation with its folders made, its schema up to date and its queue declared."""
    with closing(Installation(settings)) as installation:
        for folder, setting in [(settings.home, "HOME"), (installation.store.root, "STORE_URL")]:
            try:
                folder.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise BadInput(
                    f"Cannot make the folder {folder}: {error.strerror}.",
                    f"Set QUANTBENCH_{setting} to a folder that you can write to.",
                ) from error
        try:
            upgrade(installation.database.url)
        except DBAPIError as error:
            raise _cannot_use("database", error) from error
        try:
            installation.broker.declare()
        except DBAPIError as error:
            raise _cannot_use("broker", error) from error
        yield installation


def log_to_stderr() -> None:
    """Show quantbench's own news, and only the warnings of its libraries."""
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    for name in ("quantbench", "quantbench_cli", "quantbench_workers.tasks"):
        logging.getLogger(name).setLevel(logging.INFO)


def _cannot_use(part: str, error: DBAPIError) -> Unreachable:
    reason = str(error.orig).partition("\n")[0]
    return Unreachable(
        f"The {part} cannot be used: {reason}.",
        f"Check QUANTBENCH_{part.upper()}_URL or, if that is unset, the home folder.",
    )
