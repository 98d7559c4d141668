"""Keep this worker listed, with what it can run, for as long as it lives."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

from sqlalchemy.exc import OperationalError

from quantbench.db.engine import Database
from quantbench.jobs import roster
from quantbench_workers.tasks.probe import probe_runtimes

log = logging.getLogger(__name__)


@contextmanager
def listed(database: Database, name: str, device: str) -> Iterator[None]:
    runtimes = probe_runtimes()
    leaving = Event()

    def keep_checking_in() -> None:
        while not leaving.wait(roster.SECONDS_BETWEEN_CHECK_INS):
            try:
                roster.check_in(database, name, device, runtimes)
            except OperationalError as error:
                log.warning("The database cannot be reached: %s", error.orig)

    roster.check_in(database, name, device, runtimes)
    thread = Thread(target=keep_checking_in, daemon=True)
    thread.start()
    try:
        yield
    finally:
        leaving.set()
        thread.join()
        with suppress(OperationalError):  # the row then shows as offline
            roster.check_out(database, name)
