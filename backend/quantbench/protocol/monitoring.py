"""What the service is told, and what it says, of schedules and alerts."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from quantbench.analysis.regressions.detect import Cause, Regression
from quantbench.analysis.regressions.judge import AlertState
from quantbench.analysis.regressions.series import Snapshot
from quantbench.record import ConfigModel, Record
from quantbench.schema.options.tags import Line

AlertCause = Cause | Literal["failure", "unattended"]
Channel = Literal["webhook", "slack", "email"]
DeliveryState = Literal["pending", "delivered", "failed"]
Event = Literal["raised", "resolved"]


class ScheduleSettings(ConfigModel):
    name: Line
    cron: Line
    timezone: Line = "UTC"
    model_name: Line | None = Field(default=None, description="It follows the newest version.")
    hub: Line | None = Field(default=None, description="hf:NAME[@REVISION], fetched at each run.")
    data_id: int | None = None
    calibration_id: int | None = None
    spec: Any = Field(default=None, description="The object of a spec file, or its text.")
    on_new_version: bool = False
    paused: bool = False
    threshold_percent: float = Field(default=5, gt=0, le=1000)


class ScheduleChange(ScheduleSettings):
    """Only the keys that are given change."""

    name: Line = "unchanged"
    cron: Line = "unchanged"


class Schedule(Record):
    id: int
    name: str
    cron: str
    timezone: str
    in_words: str
    next_times: tuple[datetime, ...]  # none while it is paused
    model_name: str
    hub: str | None
    data_id: int | None
    calibration_id: int | None
    spec: dict[str, Any]
    on_new_version: bool
    paused: bool
    threshold_percent: float
    owner: str | None
    created_at: datetime
    skipped: int  # due times that passed while its last run was unfinished
    active_alerts: int


class Triggered(Record):
    run_id: int


class HistoryEntry(Snapshot):
    changes: tuple[str, ...]  # since the entry before it


class Explanation(Record):
    details: tuple[str, ...] = ()
    changes: tuple[str, ...] = ()  # since the last good run, like the two below
    layers: tuple[str, ...] = ()
    findings: tuple[str, ...] = ()


class Alert(Explanation):
    id: int
    schedule_id: int
    schedule_name: str
    model_name: str
    owner: str | None
    cause: AlertCause
    state: AlertState
    message: str
    regressions: tuple[Regression, ...]
    run_id: int | None
    confirming_run_id: int | None
    resolved_by: int | None  # a run
    handled_by: str | None
    created_at: datetime
    ended_at: datetime | None

    @property
    def sections(self) -> dict[str, tuple[str, ...]]:
        every = {
            "What was seen": self.details,
            "Changed since the last good run": self.changes,
            "Layers that take longer": self.layers,
            "New findings": self.findings,
        }
        return {title: lines for title, lines in every.items() if lines}


class NewDestination(ConfigModel):
    kind: Channel = "webhook"
    address: str = Field(max_length=2000, description="A URL, or an e-mail address.")


class Destination(Record):
    id: int
    kind: Channel
    address: str
    created_at: datetime


class AddedDestination(Destination):
    secret: str | None  # of a webhook: told this once


class Delivery(Record):
    id: int
    alert_id: int
    destination_id: int
    event: Event
    state: DeliveryState
    attempts: int
    log: str
