"""What the service says about the things it keeps. The API, pages and client all use these."""

from datetime import datetime
from typing import Annotated, Generic, Literal, TypeVar

from pydantic import ConfigDict, Field

from quantbench.errors import Forbidden
from quantbench.protocol.progress import Progress
from quantbench.record import Record, optional
from quantbench.schema.assets import DataSummary, ModelSummary
from quantbench.schema.kernel_tuning import TuningStatus
from quantbench.schema.result import Recommendation
from quantbench.schema.samples import Sample

RunStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]
# A job is `waiting` for other jobs, then `queued` for a worker.
JobStatus = Literal["waiting", "queued", "running", "succeeded", "failed", "cancelled"]
ENDED = ("succeeded", "failed", "cancelled")
Role = Literal["member", "admin"]

Basis = Literal["model", "server", "rule"]  # whose earlier runs an estimate goes by, if any
RunOrder = Literal["newest", "oldest", "model", "speedup"]
Sought = Annotated[str, Field(max_length=500, pattern=r"^[^\x00]*$")]

PAGE_SIZE = 50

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


class UploadedModel(StoredModel):
    warnings: tuple[str, ...] | None = optional()  # for whoever uploaded it


class StoredDataset(Upload):
    summary: DataSummary


class PreviewedInput(Record):
    """What one sample gives to one of the model's inputs."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    range: tuple[float, float] | None  # of its finite values. None for text, or if it has none
    is_finite: bool
    picture: str | None  # if it is an image: a small JPEG in base 64, in which 0 is mid-grey


class Preview(Record):
    """The first samples as the model would get them."""

    samples: tuple[Sample, ...]
    notes: tuple[str, ...]
    inputs: tuple[tuple[PreviewedInput, ...], ...] = ()  # for each sample. Not for a language model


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
    note: str = ""
    speedup: float | None = None  # of the recommended variant
    seconds_worked: float | None = None  # once it has ended: for how long a job of it was running
    failed_variants: tuple[str, ...] = ()  # on any target, at any size

    @property
    def has_ended(self) -> bool:
        return self.status in ENDED


class RunQuery(Record):
    """Which runs to list, and in what order."""

    model_config = ConfigDict(defer_build=False)  # FastAPI reads its fields as the query

    cursor: int | None = Field(default=None, description="The `next` of the page before.")
    limit: int = Field(default=PAGE_SIZE, ge=1, le=1000, description="The most items to list.")
    q: Sought = Field(
        default="",
        description="Words that must all be in the model's name, the recommended variant, the "
        "owner, the commit, the labels, the note or the failure. 'run 20', 'v2', a status and a "
        "failed variant match exactly.",
    )
    model_name: Annotated[str, Field(pattern=r"^[^\x00]*$")] | None = None
    status: list[RunStatus] = Field(default=[], description="Any of these.")
    label: list[Sought] = Field(default=[], max_length=20, description="NAME=VALUE, or NAME.")
    schedule_id: int | None = Field(default=None, ge=0, lt=2**31)
    sort: RunOrder = "newest"


class Estimate(Record):
    """How long a run may take."""

    low_seconds: float
    high_seconds: float
    basis: Basis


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
    tuning: tuple[TuningStatus, ...] = ()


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
