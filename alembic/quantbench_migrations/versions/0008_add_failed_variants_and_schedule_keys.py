"""Add a run's failed variants, and a schedule's idempotency key."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_RUNS = sa.table(
    "runs",
    sa.column("id", sa.Integer()),
    sa.column("result", sa.JSON()),
    sa.column("failed_variants", sa.JSON()),
)


def upgrade() -> None:
    op.add_column("schedules", sa.Column("idempotency_key", sa.Text()))
    op.create_index("ix_schedules_idempotency_key", "schedules", ["idempotency_key"], unique=True)
    op.add_column("runs", sa.Column("failed_variants", sa.JSON(none_as_null=True)))
    connection = op.get_bind()
    # One at a time, since a result may have megabytes.
    for run_id in connection.scalars(sa.select(_RUNS.c.id)).all():
        own = _RUNS.c.id == run_id
        if failed := _failed_variants(connection.scalar(sa.select(_RUNS.c.result).where(own))):
            connection.execute(sa.update(_RUNS).where(own).values(failed_variants=failed))


def downgrade() -> None:
    op.drop_column("runs", "failed_variants")
    op.drop_index("ix_schedules_idempotency_key", "schedules")
    op.drop_column("schedules", "idempotency_key")


def _failed_variants(result: dict[str, Any] | None) -> list[str]:
    return [
        variant["name"]
        for variant in (result["variants"] if result else ())
        if any(part["status"] == "failed" for part in (variant, *variant["measurements"]))
    ]
