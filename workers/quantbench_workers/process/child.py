"""Call functions in a child process, so that a crash in native code costs one call.

Requests are pickled, but replies are JSON, checked against the function's return annotation:
the child handles uploads, so its parent never unpickles what it says.
"""

import os
import pickle
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from multiprocessing.connection import Connection
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, get_type_hints

import psutil
from pydantic import JsonValue, TypeAdapter

from quantbench.errors import Crashed, OutOfMemory, revive
from quantbench.protocol.progress import Progress
from quantbench.record import Record
from quantbench.storage.disks import folders_in_use
from quantbench_workers.process import fork_server, progress
from quantbench_workers.process.environment import harmless_environment
from quantbench_workers.process.loops import loop_timed_out

P = ParamSpec("P")
R = TypeVar("R")

_TICK_SECONDS = 0.2
_MOST_OUTPUT_AT_ONCE = 2**16


class Reply(Record):
    """Any number of progress replies come before the one that holds an error or the value."""

    progress: Progress | None = None
    error: tuple[str, str, str] | None = None  # code, cause, remedy
    trace: str | None = None  # of an error that nobody foresaw
    value: JsonValue = None


class Child:
    """A child process that ends, with all its descendants, when the `with` block does.

    It is forked from a warm process if one has the same `env`, unless it is `fresh`.
    While a call waits, `on_tick` runs five times a second; raising from it abandons the call.
    On Linux a fresh child also dies with the thread that started it, so keep it on one thread.
    """

    def __init__(
        self,
        *,
        on_tick: Callable[[], None] | None = None,
        env: Mapping[str, str] | None = None,
        imports: Sequence[str] = (),
        fresh: bool = False,
    ) -> None:
        self._on_tick = on_tick
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the child
        self._output_read = 0
        ours, theirs = socket.socketpair()
        lifeline, held = os.pipe()  # never written to: it closes when this process dies
        self._lifeline = os.fdopen(held, "wb")
        with theirs, os.fdopen(lifeline, "rb"):
            descriptors = theirs.fileno(), lifeline, self._output.fileno()
            environment = harmless_environment() | dict(env or {})
            forked = None if fresh else fork_server.fork(environment, descriptors)
            self._process = forked or subprocess.Popen(
                [*fork_server.child_command(), *map(str, (os.getpid(), *descriptors))],
                env=environment,
                pass_fds=descriptors,
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                start_new_session=True,
            )
        self._connection = Connection(ours.detach())
        with suppress(ConnectionError):  # at once, so that several children import side by side
            self._connection.send_bytes(pickle.dumps((imports, folders_in_use())))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        value: R = self._ask("call", partial(function, *args, **kwargs), adapter_for(function))
        return value

    def wait_until_ready(self) -> None:
        self.call(_nothing)

    def host(self, factory: Callable[P, object], *args: P.args, **kwargs: P.kwargs) -> None:
        """Make an object that stays in the child, for `call_hosted`."""
        self._ask("host", partial(factory, *args, **kwargs), TypeAdapter(None))

    def call_hosted(
        self, method: Callable[Concatenate[Any, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        value: R = self._ask("hosted", partial(method, *args, **kwargs), adapter_for(method))
        return value

    def new_output(self) -> str:
        """What it has printed since this was last asked."""
        printed = os.pread(self._output.fileno(), _MOST_OUTPUT_AT_ONCE, self._output_read)
        self._output_read += len(printed)
        return printed.decode(errors="replace")

    def close(self) -> None:
        family: list[psutil.Process] = []
        if self._process.returncode is None and (pid := self._process.pid):
            with suppress(psutil.Error):
                family = psutil.Process(pid).children(recursive=True)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)
        for process in family:
            with suppress(psutil.Error):
                process.kill()
        self._process.wait()
        for stream in (self._lifeline, self._connection, self._output):
            stream.close()

    def _ask(self, mode: str, work: "partial[Any]", adapter: TypeAdapter[Any]) -> Any:
        with suppress(ConnectionError):  # a dead child is reported by the read that follows
            self._connection.send_bytes(pickle.dumps((mode, work)))
        while (reply := self._next_reply()).progress:
            progress.send(reply.progress)
        if reply.error:
            error = revive(*reply.error)
            if reply.trace:
                error.add_note(reply.trace)
            raise error
        return adapter.validate_python(reply.value)

    def _next_reply(self) -> Reply:
        while True:
            if self._on_tick:
                self._on_tick()
            if self._connection.poll(_TICK_SECONDS):
                try:
                    return Reply.model_validate_json(self._connection.recv_bytes())
                except (EOFError, OSError):
                    raise self._cause_of_death() from None

    def _cause_of_death(self) -> Crashed:
        status = self._process.wait()
        if status == -signal.SIGKILL:
            return OutOfMemory(
                "Its process was killed (SIGKILL), as happens when memory runs out.",
                "Free some memory, or use smaller batch sizes.",
            )
        if status == -signal.SIGALRM:
            return loop_timed_out()
        how = f"exit status {status}"
        with suppress(ValueError):
            how = signal.Signals(-status).name
        self._output.seek(max(os.fstat(self._output.fileno()).st_size - 400, 0))
        last_lines = self._output.read().decode(errors="replace").strip().splitlines()[-1:]
        return Crashed(" Its last output: ".join([f"Its process crashed ({how}).", *last_lines]))


class Helper:
    """Makes many calls in one child, to save the starts. After a crash, the next gets a new one."""

    def __init__(self, env: Mapping[str, str] | None = None) -> None:
        self._env = env
        self._child: Child | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        with self._running() as child:
            return child.call(function, *args, **kwargs)

    def close(self) -> None:
        if self._child:
            self._child.close()
            self._child = None

    def _start(self) -> None:
        self._child = Child(env=self._env)

    @contextmanager
    def _running(self) -> Iterator[Child]:
        try:
            if self._child is None:
                self._start()
            assert self._child
            yield self._child
        except Crashed:
            self.close()
            raise


def _nothing() -> None:
    pass


@cache
def adapter_for(function: Callable[..., Any]) -> TypeAdapter[Any]:
    return TypeAdapter(get_type_hints(function)["return"])
