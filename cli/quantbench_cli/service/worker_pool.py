"""The worker processes that a server, or `worker --device all`, keeps running."""

import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue
from threading import Event, Thread

from quantbench_workers.devices.discovery import every_card

log = logging.getLogger(__name__)

_SECONDS_TO_LEAVE = 10
_LONGEST_PAUSE_SECONDS = 30
_SECONDS_TO_START = 10  # the pauses grow only while workers die sooner than this


@contextmanager
def worker_pool(size: int, home: Path) -> Iterator[None]:
    """Run workers until the block ends, and replace any that dies.

    `size` are on the CPU. Unless that is none, each accelerator gets one as well.
    """
    leaving = Event()
    devices = ["cpu"] * size + [card.uuid for card in every_card().values() if size]
    keepers = [Thread(target=_keep_one_worker, args=(x, home, leaving)) for x in devices]
    for keeper in keepers:
        keeper.start()
    try:
        yield
    finally:
        leaving.set()
        for keeper in keepers:
            keeper.join()


def keep_until_stopped(home: Path) -> None:
    signals: SimpleQueue[int] = SimpleQueue()  # an Event's lock can deadlock a handler
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: signals.put(received))
    with worker_pool(1, home):
        signals.get()


def leave_with_server() -> None:
    """In a worker: stop when standard input closes, as it does however the server ends."""

    def wait_then_stop() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_SECONDS_TO_LEAVE)
        os._exit(1)

    Thread(target=wait_then_stop, daemon=True).start()


def _keep_one_worker(device: str, home: Path, leaving: Event) -> None:
    pause = 1
    while not leaving.is_set():
        started = time.monotonic()
        status = _run_worker(device, home, leaving)
        if leaving.is_set():
            return
        if time.monotonic() - started > _SECONDS_TO_START:
            pause = 1
        log.warning("A worker ended with status %d. Another starts in %d s.", status, pause)
        leaving.wait(pause)
        pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)


def _run_worker(device: str, home: Path, leaving: Event) -> int:
    # -P: a file in the user's folder must not be imported in place of a library.
    command = [sys.executable, "-P", "-m", "quantbench_cli", "worker", f"--home={home}", "--crew"]
    command.append(f"--device={device}")
    # A session of its own, so that Ctrl-C reaches only the server, which then ends its workers.
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as worker:
        while worker.poll() is None and not leaving.wait(0.5):
            pass
        try:
            worker.communicate(timeout=_SECONDS_TO_LEAVE)  # closes its standard input
        except subprocess.TimeoutExpired:
            worker.kill()
    return worker.returncode
