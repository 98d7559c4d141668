"""The client's methods for schedules and alerts."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from quantbench.analysis.regressions.judge import AlertState
from quantbench.client.connection import Connection
from quantbench.protocol.monitoring import Alert, HistoryEntry, Schedule
from quantbench.schema.options.hub import is_on_hub
from quantbench.schema.spec import Spec


class Monitoring:
    _server: Connection

    def add_schedule(self, name: str, model: str, cron: str, **settings: Any) -> Schedule:
        """Measure the newest upload named `model`, or "hf:NAME", at the times of a cron line.

        The settings are timezone, data_id, calibration_id, spec, on_new_version, paused,
        threshold_percent and baseline_run_id.
        """
        body = {"name": name, "cron": cron, "hub" if is_on_hub(model) else "model_name": model}
        answer = self._server.ask("POST", "/schedules", json=body | _as_sent(settings))
        return Schedule.model_validate(answer)

    def change_schedule(self, schedule_id: int, **settings: Any) -> Schedule:
        """Change its name, its cron line or other settings, such as paused=True."""
        answer = self._server.ask("PATCH", f"/schedules/{schedule_id}", json=_as_sent(settings))
        return Schedule.model_validate(answer)

    def schedule(self, schedule_id: int) -> Schedule:
        return Schedule.model_validate(self._server.ask("GET", f"/schedules/{schedule_id}"))

    def schedules(self, *, search: str = "") -> Iterator[Schedule]:
        return map(Schedule.model_validate, self._server.items("/schedules", {"q": search}))

    def schedule_history(self, schedule_id: int) -> Iterator[HistoryEntry]:
        """Each of its runs' figures, newest first, and what had changed since the run before."""
        entries = self._server.items(f"/schedules/{schedule_id}/history", {})
        return map(HistoryEntry.model_validate, entries)

    def trigger_schedule(self, schedule_id: int) -> int:
        """Run it now, even if it is paused, and give the run's id."""
        return int(self._server.ask("POST", f"/schedules/{schedule_id}/trigger")["run_id"])

    def delete_schedule(self, schedule_id: int) -> None:
        """With its history and alerts. Its runs stay."""
        self._server.ask("DELETE", f"/schedules/{schedule_id}")

    def alert(self, alert_id: int) -> Alert:
        return Alert.model_validate(self._server.ask("GET", f"/alerts/{alert_id}"))

    def alerts(
        self,
        *,
        state: AlertState | Iterable[AlertState] = (),
        schedule_id: int | None = None,
        search: str = "",
    ) -> Iterator[Alert]:
        """Those in any of these states, or else all. They are fetched as they are needed."""
        states = [state] if isinstance(state, str) else list(state)
        filters = {"state": states, "schedule_id": schedule_id, "q": search}
        params = {name: each for name, each in filters.items() if each is not None}
        return map(Alert.model_validate, self._server.items("/alerts", params))

    def acknowledge_alert(self, alert_id: int) -> Alert:
        """Say that someone is on it."""
        return Alert.model_validate(self._server.ask("POST", f"/alerts/{alert_id}/acknowledge"))

    def accept_alert(self, alert_id: int) -> Alert:
        """Make its figures the new baseline."""
        return Alert.model_validate(self._server.ask("POST", f"/alerts/{alert_id}/accept"))


def _as_sent(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: x.as_sent() if isinstance(x, Spec) else x for key, x in settings.items()}
