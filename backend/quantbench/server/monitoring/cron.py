"""A cron line in a time zone."""

from collections.abc import Iterator
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from quantbench.errors import BadInput

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class CronSchedule:
    def __init__(self, cron: str, timezone: str) -> None:
        self._cron, self._zone = _SHORTHANDS.get(cron.lower(), cron), ZoneInfo(timezone)

    @property
    def in_words(self) -> str:
        return CronSim(self._cron, datetime.now(self._zone)).explain()

    def after(self, now: datetime) -> Iterator[datetime]:
        """In UTC, since Python takes the two 02:30s of an autumn night for equal."""
        times = (each.astimezone(UTC) for each in CronSim(self._cron, now.astimezone(self._zone)))
        return (each for each in times if each > now)  # within that hour, it may start in the past


def checked_zone(typed: str) -> str:
    zones = {each.lower(): each for each in available_timezones() - {"localtime"}}
    if zone := zones.get(plain := "_".join(typed.lower().split())):
        return zone
    cities = (each for key, each in zones.items() if key.endswith(f"/{plain}"))
    remedy = f"Did you mean '{city}'?" if (city := min(cities, default=None)) else None
    raise BadInput(
        f"'{typed}' is no time zone.", remedy or "Give one such as Europe/Berlin or UTC."
    )


def checked_cron(typed: str) -> str:
    cron = " ".join(typed.split())
    remedy = "Give minute, hour, day, month and weekday, such as '30 2 * * *'."
    if cron.lower() not in _SHORTHANDS and cron.count(" ") != 4:
        raise BadInput(f"The cron line '{cron}' does not have five fields.", remedy)
    try:
        timetable = CronSchedule(cron, "UTC")
        if timetable.in_words and next(timetable.after(datetime.now(UTC)), None):
            return cron
    except (CronSimError, ValueError) as error:
        raise BadInput(f"The cron line '{cron}' cannot be used: {error}.", remedy) from error
    raise BadInput(f"The cron line '{cron}' never comes true.", remedy)
