"""What the service says about the things it keeps. The API, pages and client all use these."""

from datetime import datetime
from typing import Generic, Literal, TypeVar

from quantbench.errors import Forbidden
from quantbench.jobs.graph import Progress
from quantbench.record import Record
from quantbench.result import Recommendation, Sample
from quantbench.sources import DataSummary, ModelSummary
from quantbench.tuning.records import Standing

RunStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]
# A job is `waiting` for other jobs, then `queued` for a worker.
JobStatus = Literal["waiting", "queued", "running", "succeeded", "failed", "cancelled"]
ENDED = ("succeeded", "failed", "cancelled")
Role = Literal["member", "admin"]

T = TypeVar("T")


class Page(Record, Generic[T]):
    """Part of a list, newest first. Give `next` as the cursor to get the part that follows."""

    items: tuple[T, ...]
    next: int | None


class Upload(Record):
    id: int
    name: str
    version: int  # counts the uploads under this name, from 1
    filename: str
    created_at: datetime
    owner: str | None = None


class StoredModel(Upload):
    summary: ModelSummary


class StoredDataset(Upload):
    summary: DataSummary


class Preview(Record):
    """The first samples as the model would get them."""

    samples: tuple[Sample, ...]
    notes: tuple[str, ...]


class RunSummary(Record):
    id: int
    status: RunStatus
    failure: str | None
    model_id: int
    model_name: str
    model_version: int
    data_id: int | None
    calibration_id: int | None
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    has_result: bool  # a failed run may have one too
    recommendation: Recommendation | None
    owner: str | None = None
    commit: str | None = None
    labels: dict[str, str] = {}
    schedule_id: int | None = None

    @property
    def has_ended(self) -> bool:
        return self.status in ENDED


class RunJob(Record):
    id: int
    title: str
    status: JobStatus
    progress: Progress | None  # only while it runs
    failure: str | None
    attempt: int  # how many times a worker has started it
    worker: str | None
    started_at: datetime | None
    ended_at: datetime | None
    waits_for: str | None = None  # only while it is queued, such as "a free worker with tensorrt"
    kind: str | None = None


class Run(RunSummary):
    jobs: tuple[RunJob, ...]
    tuning: tuple[Standing, ...] = ()


class QueuedJob(RunJob):
    run_id: int
    owner: str | None
    queued_at: datetime | None


class RuntimeReport(Record):
    """What a worker found when it probed one runtime."""

    available: bool
    device: str | None = None
    reason: str | None = None  # why it is not available
    machine: str | None = None  # if it can be tuned: equal wherever the same records hold


class Worker(Record):
    id: int
    name: str
    device: str
    runtimes: dict[str, RuntimeReport]
    online: bool
    started_at: datetime
    heartbeat_at: datetime
    run_id: int | None  # what it is doing now, like `job_title`
    job_title: str | None


class Caller(Record):
    """Who asks. Without a name: this machine's user, or whoever holds the server's own token."""

    name: str | None = None
    role: Role = "admin"

    def may_change(self, owner: str | None) -> bool:
        return self.role == "admin" or owner == self.name

    def require_to_own(self, owner: str | None, what: str) -> None:
        if not self.may_change(owner):
            raise Forbidden(
                f"{what} is not yours.", f"Ask {f'{owner} or ' if owner else ''}an admin."
            )


ANYONE_HERE = Caller()


class User(Record):
    id: int
    name: str
    role: Role
    created_at: datetime


class Token(Record):
    id: int
    name: str
    created_at: datetime


class NewToken(Token):
    secret: str  # told this once


class Cleaned(Record):
    """What a clean-up deleted."""

    files: int
    size_bytes: int
