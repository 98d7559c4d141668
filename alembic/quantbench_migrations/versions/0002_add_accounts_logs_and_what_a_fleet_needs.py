"""Add accounts, jobs' logs, and what a fleet of unlike workers needs."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("workers", sa.Column("state", sa.Text(), server_default="ready", nullable=False))
    for table in ("models", "datasets", "runs", "jobs"):
        op.add_column(table, sa.Column("owner", sa.Text()))
    op.add_column("runs", sa.Column("idempotency_key", sa.Text()))
    op.create_index("ix_runs_idempotency_key", "runs", ["idempotency_key"], unique=True)
    op.add_column("jobs", sa.Column("need", sa.Text()))
    op.add_column("jobs", sa.Column("crashes", sa.Integer(), server_default="0", nullable=False))
    op.add_column("jobs", sa.Column("log", sa.Text(), server_default="", nullable=False))
    op.create_index("ix_jobs_started_at", "jobs", ["started_at"])
    op.create_index("ix_jobs_status_owner_run_id", "jobs", ["status", "owner", "run_id"])

    _create("holds", _text("digest"), _time("at"))
    op.create_index("ix_holds_digest", "holds", ["digest"])
    _create("sign_ins", _text("name"), _text("address"), _time("at"))
    op.create_index("ix_sign_ins_at", "sign_ins", ["at"])
    _create(
        "users",
        *(_text("name"), _text("role"), _text("password_hash"), _time("created_at")),
        sa.UniqueConstraint("name", name="uq_users_name"),
        sqlite_autoincrement=True,
    )
    _create(
        "tokens",
        sa.Column("user_id", sa.Integer(), nullable=False),
        *(_text("name"), _text("secret_hash"), _time("created_at")),
        sa.Column("session_until", sa.DateTime(timezone=True)),
        sa.ForeignKeyConstraint(
            ["user_id"], ["users.id"], name="fk_tokens_user_id", ondelete="CASCADE"
        ),
        sa.UniqueConstraint("secret_hash", name="uq_tokens_secret_hash"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_tokens_user_id", "tokens", ["user_id"])


def _create(table: str, *parts: Any, **options: Any) -> None:
    key = sa.Column("id", sa.Integer(), nullable=False)
    op.create_table(
        table, key, *parts, sa.PrimaryKeyConstraint("id", name=f"pk_{table}"), **options
    )


def _text(name: str) -> sa.Column[Any]:
    return sa.Column(name, sa.Text(), nullable=False)


def _time(name: str) -> sa.Column[Any]:
    return sa.Column(name, sa.DateTime(timezone=True), nullable=False)
