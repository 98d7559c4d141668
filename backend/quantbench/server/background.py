"""What every server does in the background, again and again. Several may do so at once."""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from threading import Event

from quantbench.server.db.engine import gist_of
from quantbench.server.monitoring.review import review, unreviewed
from quantbench.server.service import Service

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_ROUNDS = 1


def duties(service: Service) -> list[Callable[[], None]]:
    """Each wants a thread, since a slow hub or mail server must not hold up the others."""
    installation, schedules = service.installation, service.schedules
    return [
        lambda: _for_each(unreviewed(installation), partial(review, installation)),
        lambda: _for_each(schedules.due(), schedules.fire),
        service.destinations.deliver_due,
    ]


def repeat_until(stopping: Event, duty: Callable[[], None]) -> None:
    while not stopping.wait(_SECONDS_BETWEEN_ROUNDS):
        try:
            duty()
        except Exception as error:  # the next round may find the database back
            log.warning("Schedules could not be seen to: %s", gist_of(error))


def _for_each(schedule_ids: Iterable[int], work: Callable[[int], None]) -> None:
    for each in schedule_ids:
        try:
            work(each)
        except Exception:  # which must not stop the other schedules
            log.exception("Schedule %d could not be seen to.", each)
