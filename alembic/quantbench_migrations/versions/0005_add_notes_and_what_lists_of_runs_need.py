"""Add notes, and what runs are searched and sorted by."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_RUNS = sa.table(
    "runs",
    sa.column("id", sa.Integer()),
    sa.column("tags", sa.JSON()),
    sa.column("result", sa.JSON()),
    sa.column("keywords", sa.Text()),
    sa.column("speedup", sa.Double()),
)


def upgrade() -> None:
    op.add_column("runs", sa.Column("note", sa.Text(), server_default="", nullable=False))
    op.add_column("runs", sa.Column("keywords", sa.Text(), server_default="", nullable=False))
    op.add_column("runs", sa.Column("speedup", sa.Double(), nullable=True))
    connection = op.get_bind()
    # One at a time, since a result may have megabytes.
    for run_id in connection.scalars(sa.select(_RUNS.c.id)).all():
        own = _RUNS.c.id == run_id
        tags, result = connection.execute(sa.select(_RUNS.c.tags, _RUNS.c.result).where(own)).one()
        values = {"keywords": _keywords(tags or {}), "speedup": _speedup(result or {})}
        connection.execute(sa.update(_RUNS).where(own).values(values))


def _keywords(tags: dict[str, Any]) -> str:
    labels = (f"{name}={value}" for name, value in tags.get("labels", {}).items())
    return "\t".join([tags.get("commit") or "", *labels, ""]).lower()


def _speedup(result: dict[str, Any]) -> float | None:
    if not (best := result.get("recommendation")):
        return None
    place = ("target", "batch_size", "threads", "concurrency", "axes")
    [variant] = (each for each in result["variants"] if each["name"] == best["variant"])
    there = (x for x in variant["measurements"] if all(x.get(k) == best.get(k) for k in place))
    return next((float(each["speedup"]["value"]) for each in there if each["speedup"]), None)
