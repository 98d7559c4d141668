"""The schema. Every change here needs a migration in `quantbench_migrations`."""

from datetime import datetime
from typing import Literal

from sqlalchemy import ForeignKey, Index, MetaData, Text, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from quantbench.analysis.regressions.judge import AlertState
from quantbench.analysis.regressions.series import Snapshot
from quantbench.analysis.regressions.terms import Regression
from quantbench.planning.dag import Job, Outcome
from quantbench.planning.request import RunRequest
from quantbench.protocol.monitoring import AlertCause, Channel, DeliveryState, Event, Explanation
from quantbench.protocol.progress import Progress
from quantbench.protocol.resources import JobStatus, Role, RunStatus, RuntimeReport
from quantbench.schema.assets import DataSummary, Manifest, ModelSummary
from quantbench.schema.kernel_tuning import KernelTrial
from quantbench.schema.options.tags import Tags
from quantbench.schema.result import Recommendation, Result
from quantbench.schema.spec import Spec
from quantbench.server.db.columns import SpecJson, TypedJson, UtcDateTime

LARGEST_ID = 2**31 - 1

# Otherwise SQLite gives a deleted row's id to the next one, and old links lead somewhere new.
_NEVER_REUSE_IDS = {"sqlite_autoincrement": True}


class Row(DeclarativeBase):
    # A migration can only alter a constraint that has a name.
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "ck": "ck_%(table_name)s_%(constraint_name)s",
        }
    )
    type_annotation_map = {datetime: UtcDateTime, str: Text}

    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-1)


class UploadRow(Row):
    __abstract__ = True

    name: Mapped[str]
    version: Mapped[int]
    filename: Mapped[str]
    manifest: Mapped[Manifest] = mapped_column(TypedJson(Manifest))
    created_at: Mapped[datetime]
    owner: Mapped[str | None]  # a user's name; None where nobody signs in


class ModelRow(UploadRow):
    __tablename__ = "models"
    __table_args__ = (UniqueConstraint("name", "version"), _NEVER_REUSE_IDS)

    summary: Mapped[ModelSummary] = mapped_column(TypedJson(ModelSummary))


class DatasetRow(UploadRow):
    __tablename__ = "datasets"
    __table_args__ = (UniqueConstraint("name", "version"), _NEVER_REUSE_IDS)

    summary: Mapped[DataSummary] = mapped_column(TypedJson(DataSummary))


class RunRow(Row):
    __tablename__ = "runs"
    __table_args__ = _NEVER_REUSE_IDS

    model_id: Mapped[int] = mapped_column(ForeignKey("models.id"), index=True)
    data_id: Mapped[int | None] = mapped_column(ForeignKey("datasets.id"))
    calibration_id: Mapped[int | None] = mapped_column(ForeignKey("datasets.id"))
    status: Mapped[RunStatus] = mapped_column(Text, default="queued")
    failure: Mapped[str | None]
    created_at: Mapped[datetime]
    started_at: Mapped[datetime | None]
    ended_at: Mapped[datetime | None]
    # Copied out of the result, which is too large to load for a list.
    has_result: Mapped[bool] = mapped_column(default=False)
    recommendation: Mapped[Recommendation | None] = mapped_column(TypedJson(Recommendation))
    speedup: Mapped[float | None]
    failed_variants: Mapped[tuple[str, ...] | None] = mapped_column(TypedJson(tuple[str, ...]))
    request: Mapped[RunRequest] = mapped_column(TypedJson(RunRequest), deferred=True)
    result: Mapped[Result | None] = mapped_column(TypedJson(Result), deferred=True)
    owner: Mapped[str | None]
    idempotency_key: Mapped[str | None] = mapped_column(index=True, unique=True)  # hashed
    tags: Mapped[Tags | None] = mapped_column(TypedJson(Tags))
    schedule_id: Mapped[int | None] = mapped_column(index=True)  # which may be deleted since
    note: Mapped[str] = mapped_column(server_default="")
    keywords: Mapped[str] = mapped_column(server_default="", deferred=True)  # of `tags` and `note`

    model: Mapped[ModelRow] = relationship()
    jobs: Mapped[list["JobRow"]] = relationship(back_populates="run", order_by="JobRow.id")


class JobRow(Row):
    __tablename__ = "jobs"
    __table_args__ = (
        UniqueConstraint("run_id", "key"),
        Index(None, "status", "owner", "run_id"),
        _NEVER_REUSE_IDS,
    )

    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id", ondelete="CASCADE"))
    key: Mapped[str]
    job: Mapped[Job] = mapped_column(TypedJson(Job))
    status: Mapped[JobStatus] = mapped_column(Text, default="waiting", index=True)
    # Copied from its job and its run, so that choosing the next job reads no other table.
    need: Mapped[str | None]
    owner: Mapped[str | None]
    sends: Mapped[int] = mapped_column(default=0)  # since it was queued, which was at `send_at`
    send_at: Mapped[datetime | None]
    # Each claim raises `attempt`, which shuts out every earlier holder of the job.
    attempt: Mapped[int] = mapped_column(default=0)
    lost_attempts: Mapped[int] = mapped_column(default=0)
    crashes: Mapped[int] = mapped_column(server_default="0")
    worker: Mapped[str | None]
    leased_until: Mapped[datetime | None]
    progress: Mapped[Progress | None] = mapped_column(TypedJson(Progress))
    started_at: Mapped[datetime | None] = mapped_column(index=True)
    ended_at: Mapped[datetime | None]
    failure: Mapped[str | None]
    log: Mapped[str] = mapped_column(server_default="", deferred=True)
    outcome: Mapped[Outcome | None] = mapped_column(TypedJson(Outcome), deferred=True)

    run: Mapped[RunRow] = relationship(back_populates="jobs")


class TrialRow(Row):
    """A tuning record. It outlives its run, since any model with the same layer can use it."""

    __tablename__ = "trials"
    __table_args__ = (
        UniqueConstraint("key", "target"),
        Index(None, "task", "target"),
        _NEVER_REUSE_IDS,
    )

    target: Mapped[str]
    trial: Mapped[KernelTrial] = mapped_column(TypedJson(KernelTrial))
    # Copied out of the trial, for progress that is asked for every second.
    task: Mapped[str]
    key: Mapped[str]
    ms: Mapped[float | None]
    run_id: Mapped[int]
    job_id: Mapped[int]
    attempt: Mapped[int]


class WorkerRow(Row):
    __tablename__ = "workers"
    __table_args__ = _NEVER_REUSE_IDS

    name: Mapped[str] = mapped_column(unique=True)
    device: Mapped[str]
    runtimes: Mapped[dict[str, RuntimeReport]] = mapped_column(TypedJson(dict[str, RuntimeReport]))
    started_at: Mapped[datetime]
    heartbeat_at: Mapped[datetime]
    # Only ready ones are listed. The others are reason for a job to wait, and not to be skipped.
    state: Mapped[Literal["starting", "ready", "left"]] = mapped_column(
        Text, server_default="ready"
    )


class HoldRow(Row):
    """A file that this database has stored. A clean-up leaves it while that is recent."""

    __tablename__ = "holds"

    digest: Mapped[str] = mapped_column(index=True)
    at: Mapped[datetime]


class IdentityRow(Row):
    """The only one of its table. A store that belongs to this database bears the same two."""

    __tablename__ = "identity"

    origin: Mapped[str]  # which backups carry along
    copy: Mapped[str]  # new with each restore, since the database that was backed up may live on


class UserRow(Row):
    __tablename__ = "users"
    __table_args__ = _NEVER_REUSE_IDS

    name: Mapped[str] = mapped_column(unique=True)
    role: Mapped[Role] = mapped_column(Text)
    password_hash: Mapped[str]
    created_at: Mapped[datetime]


class TokenRow(Row):
    """A program's token, or a browser's session. Only its hash is kept."""

    __tablename__ = "tokens"
    __table_args__ = _NEVER_REUSE_IDS

    user_id: Mapped[int] = mapped_column(ForeignKey("users.id", ondelete="CASCADE"), index=True)
    name: Mapped[str]
    secret_hash: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[datetime]
    session_until: Mapped[datetime | None]  # None for a token, which lasts until it is revoked


class SignInRow(Row):
    """An attempt that has failed, or has not yet succeeded."""

    __tablename__ = "sign_ins"

    name: Mapped[str]
    address: Mapped[str]
    at: Mapped[datetime] = mapped_column(index=True)


class ScheduleRow(Row):
    __tablename__ = "schedules"
    __table_args__ = _NEVER_REUSE_IDS

    name: Mapped[str]
    cron: Mapped[str]
    timezone: Mapped[str]
    model_name: Mapped[str]
    hub: Mapped[str | None]
    data_id: Mapped[int | None] = mapped_column(ForeignKey("datasets.id"))
    calibration_id: Mapped[int | None] = mapped_column(ForeignKey("datasets.id"))
    spec: Mapped[Spec] = mapped_column(SpecJson(Spec))
    on_new_version: Mapped[bool]
    paused: Mapped[bool]
    threshold_percent: Mapped[float]
    owner: Mapped[str | None]
    idempotency_key: Mapped[str | None] = mapped_column(index=True, unique=True)  # hashed
    created_at: Mapped[datetime]
    # It moves on in the transaction that makes the run, so each due time makes one.
    due_at: Mapped[datetime | None]
    seen_model_id: Mapped[int] = mapped_column(default=0)
    skipped: Mapped[int] = mapped_column(default=0)  # due times, since its last run was made


class CheckRow(Row):
    """A schedule's run, and how far its review has come."""

    __tablename__ = "checks"
    __table_args__ = _NEVER_REUSE_IDS

    schedule_id: Mapped[int] = mapped_column(
        ForeignKey("schedules.id", ondelete="CASCADE"), index=True
    )
    run_id: Mapped[int] = mapped_column(index=True)  # which may be deleted since
    confirming_run_id: Mapped[int | None]  # the latest
    is_done: Mapped[bool] = mapped_column(default=False, index=True)
    snapshot: Mapped[Snapshot | None] = mapped_column(TypedJson(Snapshot))
    confirmations: Mapped[tuple[Snapshot, ...] | None] = mapped_column(
        TypedJson(tuple[Snapshot, ...])
    )
    # Series that looked worse and could not be measured again. They are no baseline.
    doubtful: Mapped[tuple[str, ...]] = mapped_column(TypedJson(tuple[str, ...]), default=())


class AlertRow(Row):
    __tablename__ = "alerts"
    __table_args__ = _NEVER_REUSE_IDS

    schedule_id: Mapped[int] = mapped_column(
        ForeignKey("schedules.id", ondelete="CASCADE"), index=True
    )
    cause: Mapped[AlertCause] = mapped_column(Text)
    state: Mapped[AlertState] = mapped_column(Text, default="open")
    message: Mapped[str]
    explanation: Mapped[Explanation] = mapped_column(TypedJson(Explanation))
    regressions: Mapped[tuple[Regression, ...]] = mapped_column(
        TypedJson(tuple[Regression, ...]), default=()
    )
    run_id: Mapped[int | None]
    confirming_run_id: Mapped[int | None]
    resolved_by: Mapped[int | None]  # a run
    handled_by: Mapped[str | None]  # a user
    created_at: Mapped[datetime]
    ended_at: Mapped[datetime | None]

    schedule: Mapped[ScheduleRow] = relationship()


class DestinationRow(Row):
    __tablename__ = "destinations"
    __table_args__ = _NEVER_REUSE_IDS

    kind: Mapped[Channel] = mapped_column(Text)
    address: Mapped[str]
    secret: Mapped[str]  # as it is, since it signs
    created_at: Mapped[datetime]


class DeliveryRow(Row):
    __tablename__ = "deliveries"
    __table_args__ = _NEVER_REUSE_IDS

    alert_id: Mapped[int] = mapped_column(ForeignKey("alerts.id", ondelete="CASCADE"), index=True)
    destination_id: Mapped[int] = mapped_column(ForeignKey("destinations.id", ondelete="CASCADE"))
    event: Mapped[Event] = mapped_column(Text)
    state: Mapped[DeliveryState] = mapped_column(Text, default="pending", index=True)
    attempts: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[datetime]
    log: Mapped[str] = mapped_column(default="")
