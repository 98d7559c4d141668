"""Remember the workers that are starting, or have left."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("workers", sa.Column("state", sa.Text(), server_default="ready", nullable=False))
