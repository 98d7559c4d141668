"""The places on this machine where a job reads and writes."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from quantbench.errors import BadInput
from quantbench.settings import Settings
from quantbench.store import Store
from quantbench_workers.cache import Cache


@dataclass(frozen=True)
class Workspace:
    store: Store
    cache: Cache
    scratch: Path
    lock_dir: Path

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))


@contextmanager
def open_workspace(settings: Settings, store: Store) -> Iterator[Workspace]:
    cache = Cache(settings.home / "cache", limit_bytes=int(settings.cache_gb * 1e9))
    with scratch_folder(settings) as scratch:
        yield Workspace(store, cache, scratch, settings.lock_dir)


@contextmanager
def scratch_folder(settings: Settings) -> Iterator[Path]:
    """A folder that goes when the block ends or, if this process is killed, with the next one."""
    root = settings.home / "scratch"
    try:
        root.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(dir=root))
    except OSError as error:
        raise BadInput(
            f"Cannot write under {settings.home}: {error.strerror}.",
            "Set QUANTBENCH_HOME to a folder that you can write to.",
        ) from error
    with _owning(folder):
        _remove_abandoned(root)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _owning(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _remove_abandoned(root: Path) -> None:
    for folder in root.iterdir():
        with suppress(OSError):  # in use, or just removed by someone else
            # A new folder is left alone, since its maker may not have locked it yet.
            if time.time() - folder.stat().st_mtime > 60:
                with _owning(folder):
                    shutil.rmtree(folder)
