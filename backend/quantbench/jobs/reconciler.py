"""Repairs what dead workers and lost messages leave behind. Several may run at once."""

import logging
from datetime import timedelta
from threading import Event

from quantbench.installation import Installation
from quantbench.jobs import roster
from quantbench.jobs.dispatch import send_due_jobs

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_ROUNDS = 2


def reconcile(installation: Installation) -> None:
    installation.leases.revoke_expired()
    installation.leases.end_unclaimable(timedelta(hours=installation.settings.wait_hours))
    send_due_jobs(installation.database, installation.broker)
    installation.broker.forget_delivered()
    roster.forget_long_gone(installation.database)


def reconcile_until(stopping: Event, installation: Installation) -> None:
    while not stopping.is_set():
        try:
            reconcile(installation)
        except Exception as error:  # the next round may find the database back
            log.warning("Jobs could not be checked on: %s", error)
        stopping.wait(_SECONDS_BETWEEN_ROUNDS)
