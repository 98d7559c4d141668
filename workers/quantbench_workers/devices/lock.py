"""A device that is being timed does nothing else for quantbench. For a CPU, that is the host."""

import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from quantbench_workers.process import progress


@contextmanager
def device_lock(folder: Path, device: str = "cpu", *, exclusive: bool) -> Iterator[None]:
    """Hold the device alone, to time on it, or together with other work that is not timing.

    The system releases the lock when its holder dies, however it dies.
    """
    with ExitStack() as held:
        # Everyone passes this gate first, so that new work cannot starve a waiting measurement.
        with _locked(folder / f"quantbench-{device}.gate", fcntl.LOCK_EX):
            mode = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
            held.enter_context(_locked(folder / f"quantbench-{device}.lock", mode))
        yield


@contextmanager
def holding(folder: Path, accelerators: Iterable[str], *, to_time: bool) -> Iterator[None]:
    """Hold the host and these accelerators. Timing on one of them leaves the host to others."""
    uuids = sorted(accelerators)  # in one order everywhere, so that nothing deadlocks
    with ExitStack() as held:
        held.enter_context(device_lock(folder, exclusive=to_time and not uuids))
        for uuid in uuids:
            held.enter_context(device_lock(folder, uuid, exclusive=to_time))
        yield


@contextmanager
def _locked(path: Path, mode: int) -> Iterator[None]:
    descriptor = _open_for_all_users(path)
    try:
        try:
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            progress.report("Waiting for another job to free the device")
            fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


def _open_for_all_users(path: Path) -> int:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
    except FileExistsError:
        return os.open(path, os.O_RDONLY)
    os.fchmod(descriptor, 0o444)
    return descriptor
