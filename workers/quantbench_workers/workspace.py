"""The places on this machine where a job reads and writes."""

import fcntl
import os
import platform
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from quantbench.errors import BadInput
from quantbench.settings import Settings
from quantbench.storage.disks import network_file_system, note_use
from quantbench.storage.local import Store
from quantbench_workers.cache import Cache

# The home may be a folder in which the user has a `scratch` too.
_PREFIX = "quantbench.tmp."
_AS_FIRST_RELEASED = "tmp" + "[a-z0-9_]" * 8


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
    cache = Cache(settings.home / "cache", int(settings.cache_gb * 1e9), store)
    with scratch_folder(settings) as scratch:
        yield Workspace(store, cache, scratch, settings.lock_dir)


@contextmanager
def scratch_folder(settings: Settings) -> Iterator[Path]:
    """A folder that goes when the block ends or, if this process is killed, with the next one."""
    note_use(settings.home)
    # There, a folder's lock holds only on this machine, and another would think it abandoned.
    is_shared = network_file_system(settings.home)
    root = settings.home / (f"scratch-{platform.node()}" if is_shared else "scratch")
    with ExitStack() as cleanup:
        try:
            root.mkdir(parents=True, exist_ok=True)
            with _locked(root, wait=True):  # or a folder not yet locked would look abandoned
                _remove_abandoned(root)
                folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=root))
                cleanup.enter_context(_locked(folder, wait=False))
        except OSError as error:
            raise BadInput(
                f"Cannot write under {settings.home}: {error.strerror}.",
                "Set QUANTBENCH_HOME to a folder that you can write to.",
            ) from error
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder


@contextmanager
def _locked(folder: Path, *, wait: bool) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


def _remove_abandoned(root: Path) -> None:
    for folder in (*root.glob(f"{_PREFIX}*"), *root.glob(_AS_FIRST_RELEASED)):
        with suppress(OSError), _locked(folder, wait=False):  # fails for one that is in use
            if folder.stat().st_mode & 0o077 == 0:  # as mkdtemp makes it, unlike a `tmp_results`
                shutil.rmtree(folder)
