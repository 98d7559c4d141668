"""Keep a schedule's history when a run is deleted, and what its confirming runs measured."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    with op.batch_alter_table("checks", table_kwargs={"sqlite_autoincrement": True}) as batch_op:
        batch_op.drop_constraint("fk_checks_run_id", type_="foreignkey")
        batch_op.add_column(sa.Column("confirmations", sa.JSON(none_as_null=True), nullable=True))
