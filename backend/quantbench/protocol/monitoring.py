"""What the service is told, and what it says, of schedules and alerts."""

import re
from datetime import datetime
from typing import Any, Literal

from pydantic import Field, field_validator
from pydantic_core import PydanticCustomError

from quantbench.analysis.regressions.judge import AlertState
from quantbench.analysis.regressions.series import Snapshot
from quantbench.analysis.regressions.terms import Cause, Regression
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

    @field_validator("name")
    @classmethod
    def _can_be_seen(cls, name: str) -> str:
        if not any(each.isprintable() and not each.isspace() for each in name):
            raise PydanticCustomError("blank", "Put a letter or digit in it")
        return name.strip()

    @field_validator("threshold_percent", mode="before")
    @classmethod
    def _as_people_write_it(cls, typed: object) -> object:
        """Such as 5% or 2,5. 1,000 stays as it is, since that may be a thousand."""
        if not isinstance(typed, str):
            return typed
        return re.sub(r",(\d\d?)$", r".\1", typed.strip().removesuffix("%").strip())


class NewSchedule(ScheduleSettings):
    baseline_run_id: int | None = Field(
        default=None, description="A finished run of that model, to judge its first run against."
    )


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
    # The first of its history. With none, its next run becomes it, whatever that measures.
    baseline_run_id: int | None = None


class Triggered(Record):
    run_id: int


class HistoryEntry(Snapshot):
    changes: tuple[str, ...]  # since the entry before it
    is_deleted: bool = False  # its run, of which only these figures are left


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
    deleted_run_ids: tuple[int, ...] = ()  # among its `runs`

    @property
    def runs(self) -> dict[str, int]:
        every = {
            "seen in": self.run_id,
            "confirmed by": self.confirming_run_id,
            "last good in": self.regressions[0].good_run_id if self.regressions else None,
            "resolved by": self.resolved_by,
        }
        return {words: run_id for words, run_id in every.items() if run_id}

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
