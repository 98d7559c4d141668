"""Alembic runs this for each command, on the connection that `migrate` has opened."""

from typing import Any, Literal

from alembic import context
from sqlalchemy import TypeDecorator

from quantbench.server.db.tables import Row


def _as_plain_type(kind: str, item: Any, _: object) -> str | Literal[False]:
    # A migration must outlive the application's classes, so it names only SQLAlchemy's.
    return f"sa.{item.impl!r}" if kind == "type" and isinstance(item, TypeDecorator) else False


context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Row.metadata,
    render_as_batch=True,  # SQLite alters a table by copying it
    render_item=_as_plain_type,
)
context.run_migrations()
