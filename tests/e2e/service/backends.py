"""Redis, S3, PgBouncer and nginx of a test's own, and a link to a server that can be cut."""

import os
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Thread

import httpx
from sqlalchemy import make_url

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


def self_signed(folder: Path) -> tuple[Path, Path]:
    """Gives a certificate for 127.0.0.1, and its key."""
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    details = "-addext subjectAltName=IP:127.0.0.1 -out certificate.pem -keyout key.pem"
    with running(["openssl", *request.split(), *details.split()], folder) as openssl:
        assert openssl.wait_to_end() == 0, openssl.log
    return folder / "certificate.pem", folder / "key.pem"


@contextmanager
def redis_with_tls(folder: Path, port: int) -> Iterator[Path]:
    """Gives its certificate."""
    certificate, key = self_signed(folder)
    tls = f"--port 0 --tls-port {port} --tls-auth-clients no --bind 127.0.0.1".split()
    files = "--tls-cert-file", str(certificate), "--tls-key-file", str(key), "--save", ""
    with running(["redis-server", *tls, *files], folder):
        wait_for(lambda: _is_open(port))
        yield certificate


@contextmanager
def pgbouncer(folder: Path, database_url: str) -> Iterator[str]:
    """In transaction mode, with one connection for all its clients. Gives its own URL."""
    url, (port,) = make_url(database_url), free_ports(1)
    login = f"user={url.username}" + (f" password={url.password}" if url.password else "")
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host={url.host} port={url.port or 5432} {login}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n"
    )
    not_as_root = ["--user=nobody"] if os.geteuid() == 0 else []
    with running(["pgbouncer", *not_as_root, "pgbouncer.ini"], folder):
        wait_for(lambda: _is_open(port))
        yield url.set(host="127.0.0.1", port=port).render_as_string(hide_password=False)


@contextmanager
def nginx(folder: Path, servers: str, port: int) -> Iterator[None]:
    """One process, with these `server` blocks. One of them listens on `port`."""
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary = " ".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (configuration := folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}\n"
        f"http {{ access_log off; {temporary}\n{servers} }}"
    )
    command = ["nginx", "-e", "stderr", "-p", str(folder), "-c", str(configuration)]
    with running(command, folder) as program:
        wait_for(lambda: program.process.poll() is not None or _is_open(port))
        assert program.process.poll() is None, program.log
        yield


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
