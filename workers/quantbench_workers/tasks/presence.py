"""Keep this worker listed, with what it can run, for as long as it lives."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Lock, Thread

from quantbench.protocol.resources import RuntimeReport
from quantbench.schema.options.targets import DeviceKind
from quantbench.server.db.engine import DATABASE_AWAY, Database, gist_of
from quantbench.server.queue import registry
from quantbench.server.queue.matching import offers_of
from quantbench_workers.tasks.probe import probe_runtimes

log = logging.getLogger(__name__)


@contextmanager
def listed(database: Database, name: str, device: str, kind: DeviceKind) -> Iterator[list[str]]:
    """Give the needs of jobs that it meets."""
    runtimes: dict[str, RuntimeReport] | None = None
    leaving, checking_in = Event(), Lock()

    def keep_checking_in() -> None:
        while not leaving.wait(registry.SECONDS_BETWEEN_CHECK_INS):
            try:
                with checking_in:  # or it could go back to starting
                    registry.check_in(database, name, device, runtimes)
            except DATABASE_AWAY as error:
                log.warning("The database cannot be reached: %s", gist_of(error))

    registry.check_in(database, name, device, runtimes)
    thread = Thread(target=keep_checking_in, daemon=True)
    thread.start()
    try:
        runtimes = probe_runtimes(kind)
        with checking_in:
            registry.check_in(database, name, device, runtimes)
        yield offers_of(device, runtimes)
    finally:
        leaving.set()
        thread.join()
        with suppress(*DATABASE_AWAY):  # the row then shows as offline
            registry.check_out(database, name)
