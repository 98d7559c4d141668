"""Repairs what dead workers and lost messages leave behind. Several may run at once."""

import logging
import time
from datetime import timedelta
from threading import Event

from quantbench.server.db.engine import gist_of
from quantbench.server.installation import Installation
from quantbench.server.queue import registry
from quantbench.server.queue.dispatch import announce_new_jobs, wake_idle_workers

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_ROUNDS = 2
_STALLED_SECONDS = 5  # to get to write, for which the workers have waited too


def reconcile(installation: Installation, *, judge_silence: bool = True) -> None:
    database, broker, leases = installation.database, installation.broker, installation.leases
    if judge_silence:
        registry.forget_long_gone(database)
        leases.revoke_expired()
    leases.end_unclaimable(timedelta(hours=installation.settings.wait_hours))
    announce_new_jobs(database, broker)
    wake_idle_workers(database, broker)
    broker.forget_delivered()


def reconcile_until(stopping: Event, installation: Installation) -> None:
    """While the database is away no worker is heard, so afterwards each gets a lease's time."""
    heard_since = time.monotonic()
    while not stopping.is_set():
        started = time.monotonic()
        try:
            with installation.database.writing() as session:
                session.connection()
            if time.monotonic() - started > _STALLED_SECONDS:
                heard_since = time.monotonic()
            is_fair = time.monotonic() - heard_since >= installation.settings.lease_seconds
            reconcile(installation, judge_silence=is_fair)
        except Exception as error:  # the next round may find the database back
            log.warning("Jobs could not be checked on: %s", gist_of(error))
            heard_since = time.monotonic()
        stopping.wait(_SECONDS_BETWEEN_ROUNDS)
