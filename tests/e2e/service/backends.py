"""Redis and S3 servers of a test's own, and a link to a server that can be cut."""

import os
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Thread

import httpx

from benchmarks.harness.stacks import Program, wait_for
from tests.support import missing

S3_KEYS = {"AWS_ACCESS_KEY_ID": "quantbench", "AWS_SECRET_ACCESS_KEY": "only-for-tests"}
_WEED_SERVER = [
    "server",
    *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
    *("-master.volumeSizeLimitMB=256", "-volume.max=0", "-s3", "-s3.port.iceberg=0"),
]


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        listeners = [
            held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in listeners]


@contextmanager
def running(command: list[str], folder: Path, environment=None) -> Iterator[Program]:
    if not shutil.which(command[0]):
        missing(command[0])
    log_file = folder / f"{command[0]}.log"
    with log_file.open("a") as log:
        environment = os.environ | (environment or {})
        process = subprocess.Popen(command, env=environment, cwd=folder, stdout=log, stderr=log)
    try:
        yield Program(process, log_file)
    finally:
        process.kill()
        process.wait()


@contextmanager
def redis_server(folder: Path, port: int, command=("redis-server", "--save", "")) -> Iterator[None]:
    with running([*command, "--bind", "127.0.0.1", "--port", str(port)], folder):
        wait_for(lambda: _is_open(port))
        yield


@contextmanager
def s3_server(folder: Path, arguments=_WEED_SERVER, keys=S3_KEYS) -> Iterator[dict[str, str]]:
    """SeaweedFS. Gives the variables that lead to it."""
    parts = ("master", "volume", "filer", "s3")
    names = [f"-{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    (files := folder / "weed").mkdir()
    here = [f"-dir={files}", "-s3.ip.bind=127.0.0.1", *(f"{x}={y}" for x, y in ports.items())]
    url = f"http://127.0.0.1:{ports['-s3.port']}"
    with running(["weed", *arguments, *here], folder, keys):
        wait_for(lambda: _is_open(ports["-s3.port"]))
        httpx.get(f"{url}/healthz", trust_env=False).raise_for_status()
        yield keys | {"AWS_ENDPOINT_URL": url}


def _is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Link:
    """Passes connections on to a server, except while it is cut."""

    def __init__(self, host: str, port: int) -> None:
        self._server = host, port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._ends: set[socket.socket] = set()
        self._cuts = 0
        Thread(target=self._accept, daemon=True).start()

    @contextmanager
    def cut(self) -> Iterator[None]:
        self._cuts += 1
        _hang_up(*self._ends)
        try:
            yield
        finally:
            self._cuts -= 1

    def close(self) -> None:
        _hang_up(self._listener, *self._ends)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.socket()
                self._ends |= {near, far}
                if self._cuts or far.connect_ex(self._server):
                    _hang_up(near)
                for pair in ((near, far), (far, near)):
                    Thread(target=self._pass_on, args=pair, daemon=True).start()

    def _pass_on(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while chunk := source.recv(2**16):
                sink.sendall(chunk)
        _hang_up(source, sink)
        self._ends.discard(source)
        source.close()


def _hang_up(*ends: socket.socket) -> None:
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
