"""quantbench migrate, cleanup, verify, backup and restore"""

import errno
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from quantbench.errors import BadInput, Damaged, DiskFull, QuantbenchError
from quantbench_cli.options import Home, existing_file

if TYPE_CHECKING:
    from quantbench.settings import Settings
    from quantbench_migrations.backup.archive import Contents

BackupFile = Annotated[Path, typer.Argument(metavar="FILE", help="A tar file.")]
AdoptStore = Annotated[
    bool,
    typer.Option(
        "--adopt-store",
        help="Reassign the store to this database. cleanup then deletes other databases' files.",
    ),
]

_HOW_TO_REPLACE = "Restore a whole backup into a new database."
_HOW_TO_MEND = (
    "To repair a file, upload or build it again, or run 'quantbench restore BACKUP --mend'."
)


def migrate(home: Home = None, adopt_store: AdoptStore = False) -> None:
    """Bring the database up to date, and make the bucket. serve and worker do this too."""
    from quantbench.settings import load_settings
    from quantbench_cli.service.startup import open_installation

    with open_installation(load_settings(home), adopt_store=adopt_store):
        _say("The database is up to date.")


def cleanup(home: Home = None) -> None:
    """Delete the stored files that nothing uses. It is safe beside running jobs."""
    from quantbench.settings import load_settings
    from quantbench_cli.service.startup import open_existing
    from quantbench_frontend.wording import plural, size

    with open_existing(load_settings(home), migrate=True) as installation:
        gone = installation.artifacts.clean_up()
    _say(f"Deleted {plural(gone.files, 'file')}, of {size(gone.size_bytes)}.")


def verify(
    home: Home = None,
    backup: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Check this backup instead.")
    ] = None,
) -> None:
    """Check the database, every stored file and this machine's cache, while the service goes on."""
    from quantbench.settings import load_settings

    if backup:
        faults = _backup_faults(existing_file(backup))
        _fail_if_any(faults, f"'{backup}' is not whole.", "Restoring it brings back all else.")
    else:
        _fail_if_any(_faults(load_settings(home)), "The installation is not whole.", _HOW_TO_MEND)
    _say("All is whole.")


def backup(
    file: BackupFile,
    home: Home = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace FILE even if the new backup lacks something.")
    ] = False,
) -> None:
    """Write the database and all its files to FILE, while the service goes on."""
    from quantbench.server.verification import file_faults
    from quantbench.settings import load_settings
    from quantbench_cli.local.runner import check_writable
    from quantbench_cli.service.startup import open_existing
    from quantbench_migrations.backup.writing import back_up
    from quantbench_workers.workspace import scratch_folder

    settings = load_settings(home)
    if file.is_dir():
        raise BadInput(f"'{file}' is a folder.", "Give the path of a file.")
    check_writable(file.parent)
    with (
        _naming_a_full_disk(file.parent, settings.home),
        # As it is: whoever backs up before an upgrade does not want that done on the way.
        open_existing(settings, migrate=False) as installation,
        scratch_folder(settings) as scratch,
    ):
        file.parent.mkdir(parents=True, exist_ok=True)
        contents, path, why_beside, in_database = back_up(installation, file, scratch, force=force)
        faults = file_faults(installation, contents.missing)
    _say(f"Wrote {_in_words(contents)} to {path}.")
    kept = f"'{file}' was kept, since it {why_beside}. --force replaces it." if why_beside else ""
    for fault in (*in_database, *faults):
        _say(fault)
    if in_database:
        raise Damaged(
            f"The database is damaged, and so is its backup. {kept}".strip(), _HOW_TO_REPLACE
        )
    if contents.missing:
        lacks = f"The backup lacks {len(contents.missing):,} of the files, and has all else."
        raise Damaged(f"{lacks} {kept}".strip(), _HOW_TO_MEND)
    if kept:
        raise QuantbenchError(kept, "Check QUANTBENCH_HOME and QUANTBENCH_DATABASE_URL first.")


def restore(
    file: BackupFile,
    home: Home = None,
    adopt_store: AdoptStore = False,
    mend: Annotated[
        bool,
        typer.Option(
            "--mend", help="Only replace a live installation's damaged and missing files."
        ),
    ] = False,
) -> None:
    """Fill an empty installation from a backup. It may be on another database and store."""
    from quantbench.settings import load_settings

    existing_file(file)
    if mend:
        _mend(load_settings(home), file)
    else:
        _restore(load_settings(home), file, adopt_store)


def _restore(settings: "Settings", file: Path, adopt_store: bool) -> None:
    from quantbench_cli.service.startup import open_installation
    from quantbench_frontend.wording import plural
    from quantbench_migrations.backup import restoring
    from quantbench_workers.workspace import scratch_folder

    with (
        open_installation(settings, migrate=False) as installation,
        _naming_a_full_disk(installation.store.root, settings.home),
        scratch_folder(settings) as scratch,
    ):
        restored = restoring.restore(installation, file, scratch, adopt_store=adopt_store)
    _say(f"Restored {_in_words(restored.contents)}.")
    rows = (f"The table '{x}' lost {plural(n, 'row')}." for x, n in restored.lost_rows.items())
    _fail_if_any(
        [*rows, *restored.lost_files],
        "The backup was not whole. All else is restored.",
        _HOW_TO_MEND,
    )


def _mend(settings: "Settings", file: Path) -> None:
    from quantbench_cli.service.startup import open_existing
    from quantbench_frontend.wording import plural
    from quantbench_migrations.backup.restoring import mend
    from quantbench_workers.workspace import scratch_folder

    with (
        open_existing(settings, migrate=False) as installation,
        _naming_a_full_disk(installation.store.root, settings.home),
        scratch_folder(settings) as scratch,
    ):
        count, left = mend(installation, file, scratch)
    _say(f"Mended {plural(count, 'file')}.")
    _fail_if_any(
        left, "The backup has no whole copy of those.", "Try another, or upload them again."
    )


def _faults(settings: "Settings") -> Iterator[object]:
    from quantbench.server.verification import database_faults, file_faults
    from quantbench_cli.local.runner import local_workspace
    from quantbench_cli.service.startup import has_only_run_locally, open_existing
    from quantbench_migrations.migrate import is_up_to_date

    if not has_only_run_locally(settings):
        with open_existing(settings, migrate=False) as installation:
            with installation.database.reading() as session:
                is_migrated = is_up_to_date(session.connection())
            if in_rows := list(database_faults(installation, is_migrated=is_migrated)):
                raise Damaged("\n".join(in_rows), _HOW_TO_REPLACE)
            if not installation.pairing.belong_together():
                _say(
                    "Nothing shows that the store is this database's alone, so cleanup refuses it."
                )
            yield from file_faults(installation)
    with local_workspace(settings) as workspace:
        if count := workspace.cache.drop_damaged():
            yield f"Damaged entries of the cache, which are dropped and need no mending: {count}."


def _backup_faults(path: Path) -> Iterator[str]:
    from quantbench_migrations.backup.archive import open_backup

    with open_backup(path) as backup:
        yield from backup.faults()
        yield from (f"It was made without the file {x:.12}." for x in backup.contents.missing)


def _fail_if_any(faults: Iterable[object], cause: str, remedy: str) -> None:
    count = 0
    for fault in faults:
        _say(fault)
        count += 1
    if count:
        raise Damaged(cause, remedy)


@contextmanager
def _naming_a_full_disk(*folders: Path) -> Iterator[None]:
    """A write that fails does not say where."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        places = " or ".join(dict.fromkeys(f"'{each.absolute()}'" for each in folders))
        raise DiskFull(
            f"Cannot write under {places}: {error.strerror}.", "Free some space, and try again."
        ) from error


def _say(message: object) -> None:
    print(message, file=sys.stderr)


def _in_words(contents: "Contents") -> str:
    from quantbench_frontend.wording import plural

    nouns = {"models": "model", "datasets": "data set", "runs": "run", "users": "user"}
    counts = (plural(contents.rows.get(table, 0), noun) for table, noun in nouns.items())
    return f"{', '.join(counts)} and {plural(contents.files, 'file')}"
