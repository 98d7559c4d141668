"""Draft the next migration from the changes made to `quantbench.db.tables`.

python -m quantbench_migrations "Add schedules"
"""

import sys
import tempfile

from alembic import command
from alembic.script import ScriptDirectory
from sqlalchemy import URL

from quantbench_migrations.migrate import migrating


def draft_migration(message: str) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        migrating(URL.create("sqlite", database=f"{folder}/empty.db")) as config,
    ):
        command.upgrade(config, "head")
        number = int(ScriptDirectory.from_config(config).get_current_head() or 0) + 1
        command.revision(config, message, autogenerate=True, rev_id=f"{number:04}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    draft_migration(sys.argv[1])
