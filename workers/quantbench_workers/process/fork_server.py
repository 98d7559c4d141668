"""Start children by forking a process that has done the imports, and holds no secret or upload.

    caller ── server ── keeper ── child
                           └───── keeper ── the child's own child

The server forks a keeper for each request. A keeper forks the child, serves that child's requests
in turn, and reports how it ended. So nothing is ever forked from a process that has done work.
"""

import atexit
import ctypes
import os
import signal
import socket
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from typing import NamedTuple, NoReturn

from quantbench_workers.process.environment import harmless_environment, hide_from_children

IDLE_NAME = "quantbench-fork"  # of the server and the keepers, as the system lists them
_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15


class _Server(NamedTuple):
    channel: socket.socket
    environment: Mapping[str, str]


_server: _Server | None = None
_of_this_block: ContextVar[_Server | None] = ContextVar("server", default=None)
_put_off: list[str] = []
_CAN_FORK = sys.platform == "linux"  # elsewhere, system libraries do not survive a fork


def start(preload: str) -> None:
    """From now on this process's children are forked, once the server has imported that module."""
    global _server
    if _CAN_FORK:
        _server, process = _launch([preload], harmless_environment())
        atexit.register(process.kill)


@contextmanager
def running(*preload: str, env: Mapping[str, str] | None = None) -> Iterator[None]:
    """As `start`, for children with that `env`. The server and its forks end with the block."""
    with ExitStack() as ending:
        if _CAN_FORK:
            server, process = _launch(preload, harmless_environment() | dict(env or {}))
            for end in (process.wait, process.kill, server.channel.close):
                ending.callback(end)
            ending.callback(_of_this_block.reset, _of_this_block.set(server))
        yield


def _launch(
    preload: Sequence[str], environment: Mapping[str, str]
) -> tuple[_Server, subprocess.Popen[bytes]]:
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        process = subprocess.Popen(
            [*child_command(), "serve", str(theirs.fileno()), *preload],
            env=environment,
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    return _Server(ours, environment), process


def start_when_needed(preload: str) -> None:
    """For a process that may never have a child."""
    _put_off.append(preload)


def child_command() -> list[str]:
    # -P: a file in the user's folder must not be imported in place of a library.
    return [sys.executable, "-P", "-m", "quantbench_workers.process.child_main"]


class Forked:
    """As much of a Popen as a Child uses. `pid` is the keeper's, which leads the process group."""

    returncode: int | None = None

    def __init__(self, reports: int) -> None:
        self._reports = os.fdopen(reports)

    @cached_property
    def pid(self) -> int | None:
        """None if the server died first."""
        return int(line) if (line := self._reports.readline()) else None

    def wait(self) -> int:
        if self.returncode is None:
            with self._reports:  # which all its forks hold open too, until they have ended
                self.returncode = int((self.pid and self._reports.read()) or -signal.SIGKILL)
        return self.returncode


def fork(environment: Mapping[str, str], descriptors: Sequence[int]) -> Forked | None:
    """None if no server has loaded its libraries under these variables."""
    with suppress(IndexError):  # only one thread gets it, and the others start afresh meanwhile
        start(_put_off.pop())
    suited = (x for x in (_of_this_block.get(), _server) if x and x.environment == environment)
    if (server := next(suited, None)) is None:
        return None
    reading, writing = os.pipe()
    forked = Forked(reading)
    try:
        socket.send_fds(server.channel, [b"."], [writing, *descriptors])
    except ConnectionError:
        return None
    finally:
        os.close(writing)
    return forked


def serve(channel: socket.socket, child: Callable[..., object]) -> None:
    """Until the caller goes away. `child` gets the descriptors of a request."""
    _set_name(IDLE_NAME)
    hide_from_children()  # or one child could plant code in all later ones
    server, keepers = os.getpid(), list[int]()
    while descriptors := socket.recv_fds(channel, 1, 8)[1]:
        if not (keeper := os.fork()):
            channel.close()
            _then_exit(_keep, server, child, *descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        keepers = [pid for pid in (*keepers, keeper) if not os.waitpid(pid, os.WNOHANG)[0]]


def die_with(parent: int) -> None:
    """Even while native code holds the GIL."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def _keep(server: int, child: Callable[..., object], reports: int, *descriptors: int) -> None:
    global _server
    keeper = os.getpid()
    os.setsid()
    die_with(server)
    os.write(reports, b"%d\n" % keeper)
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if not (pid := os.fork()):
        ours.close()
        die_with(keeper)
        _set_name("quantbench")
        hide_from_children(False)
        os.set_inheritable(reports, False)
        _server = _Server(theirs, harmless_environment())
        _then_exit(child, *descriptors)
    theirs.close()
    for descriptor in descriptors:
        os.close(descriptor)
    serve(ours, child)
    os.write(reports, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os.killpg(0, signal.SIGKILL)


def _then_exit(work: Callable[..., object], *arguments: object) -> NoReturn:
    """A fork must never return into the code that made it."""
    try:
        work(*arguments)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)


def _set_name(name: str) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_NAME, name.encode())
