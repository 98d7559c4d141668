"""quantbench migrate, cleanup, backup and restore"""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from quantbench.atomic import atomic_path
from quantbench.errors import BadInput, QuantbenchError
from quantbench_cli.options import Home, existing_file

if TYPE_CHECKING:
    from quantbench_migrations.backup import Contents

BackupFile = Annotated[Path, typer.Argument(metavar="FILE", help="A tar file.")]


def migrate(home: Home = None) -> None:
    """Bring the database up to date, and make the bucket. serve and worker do this too."""
    from quantbench.settings import load_settings
    from quantbench_cli.service.startup import open_installation

    with open_installation(load_settings(home)):
        print("The database is up to date.", file=sys.stderr)


def cleanup(home: Home = None) -> None:
    """Delete the stored files that nothing uses. It is safe beside running jobs."""
    from quantbench.settings import load_settings
    from quantbench_cli.service.startup import open_installation
    from quantbench_frontend.wording import plural, size

    with open_installation(load_settings(home)) as installation:
        gone = installation.artifacts.clean_up()
    print(f"Deleted {plural(gone.files, 'file')}, of {size(gone.size_bytes)}.", file=sys.stderr)


def backup(file: BackupFile, home: Home = None) -> None:
    """Write the database and all its files to FILE, while the service goes on."""
    from quantbench.server.db.engine import database_url
    from quantbench.settings import load_settings
    from quantbench_cli.local.runner import check_writable
    from quantbench_cli.service.startup import open_installation
    from quantbench_migrations.backup import back_up
    from quantbench_workers.workspace import scratch_folder

    settings = load_settings(home)
    url = database_url(settings)
    if url.get_backend_name() == "sqlite" and not Path(str(url.database)).exists():
        raise BadInput(f"There is no database at {url.database}.", "Check --home.")
    if file.is_dir():
        raise BadInput(f"'{file}' is a folder.", "Give the path of a file.")
    check_writable(file.parent)
    file.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(file) as partial:
        partial.touch(mode=0o600)  # it holds the hashes of passwords
        with (
            # As it is: whoever backs up before an upgrade does not want that done on the way.
            open_installation(settings, migrate=False) as installation,
            scratch_folder(settings) as scratch,
            partial.open("wb") as output,
        ):
            contents = back_up(installation, output, scratch)
            output.flush()
            os.fsync(output.fileno())
    print(f"Wrote {_in_words(contents)} to {file}.", file=sys.stderr)
    if contents.missing:
        raise QuantbenchError(
            f"The store lacks {len(contents.missing)} files, such as {contents.missing[0]:.12}.",
            "All else is in the backup. Check QUANTBENCH_STORE_URL.",
        )


def restore(file: BackupFile, home: Home = None) -> None:
    """Fill an empty installation from a backup. It may be on another database and store."""
    from quantbench.settings import load_settings
    from quantbench_cli.service.startup import open_installation
    from quantbench_migrations import backup
    from quantbench_workers.workspace import scratch_folder

    existing_file(file)
    settings = load_settings(home)
    with (
        open_installation(settings, migrate=False) as installation,
        scratch_folder(settings) as scratch,
    ):
        contents = backup.restore(installation, file, scratch)
    print(f"Restored {_in_words(contents)}.", file=sys.stderr)


def _in_words(contents: "Contents") -> str:
    from quantbench_frontend.wording import plural

    nouns = {"models": "model", "datasets": "data set", "runs": "run", "users": "user"}
    counts = (plural(contents.rows.get(table, 0), noun) for table, noun in nouns.items())
    return f"{', '.join(counts)} and {plural(contents.files, 'file')}"
