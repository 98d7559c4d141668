"""Real servers and workers, for tests and benchmarks, on a throwaway home, database and queue.

with open_stack("embedded", tmp_path) as stack:
    server = stack.start_server()
    httpx.get(f"{server.url}/healthz")
"""

import os
import re
import shutil
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import psutil
from sqlalchemy import make_url

from quantbench.settings import Settings
from quantbench_workers.process.fork_server import IDLE_NAME

T = TypeVar("T")

KINDS = ("embedded", "fleet")  # SQLite with the SQL broker; Postgres with Redis
POSTGRES_URL = os.environ.get("TEST_POSTGRES_URL", "postgresql://postgres@127.0.0.1:5432/postgres")
REDIS_URL = os.environ.get("TEST_REDIS_URL", "redis://127.0.0.1:6379/0")
QUANTBENCH = (sys.executable, "-m", "quantbench_cli")


class Missing(Exception):
    """Names a service or a package that the stack needs."""


def wait_for(look: Callable[[], T | None], seconds: float = 90, pause: float = 0.1) -> T:
    """Give the first true value that `look` returns."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, f"It did not happen within {seconds} seconds."
        time.sleep(pause)
    return found


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@dataclass
class Program:
    process: subprocess.Popen[bytes]
    log_file: Path
    url: str = ""  # of a server

    @property
    def log(self) -> str:
        return self.log_file.read_text()

    def wait_to_say(self, pattern: str, seconds: float = 90) -> str:
        def look() -> re.Match[str] | None:
            assert self.process.poll() is None, self.log
            return re.search(pattern, self.log)

        return wait_for(look, seconds)[0]

    def stop(self) -> int:
        self.process.terminate()
        return self.wait_to_end()

    def wait_to_end(self) -> int:
        try:
            return self.process.wait(timeout=30)
        finally:
            self.process.kill()


@dataclass
class Stack:
    folder: Path
    values: dict[str, str]  # settings, by field name; other variables, in capitals
    programs: list[Program] = field(default_factory=list)

    @property
    def settings(self) -> Settings:
        return Settings.model_validate({x: y for x, y in self.values.items() if x.islower()})

    def start_server(self, *arguments: str, **settings: str) -> Program:
        server = self.start(["serve", "--port=0", *arguments], settings)
        server.url = server.wait_to_say(r"http://\S+(?= )")
        return server

    def start_worker(self, **settings: str) -> Program:
        return self.start(["worker"], settings)

    def command(
        self, *arguments: object, typed: str = "", **settings: str
    ) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [*QUANTBENCH, *map(str, arguments)],
            input=typed,
            env=self._environment(settings),
            capture_output=True,
            text=True,
            timeout=180,
        )

    def start(self, arguments: list[str], settings: dict[str, str], program=QUANTBENCH) -> Program:
        log_file = self.folder / f"{arguments[0]}-{len(self.programs)}.log"
        with log_file.open("w") as log:
            process = subprocess.Popen(
                [*program, *arguments], env=self._environment(settings), stdout=log, stderr=log
            )
        self.programs.append(Program(process, log_file))
        return self.programs[-1]

    def _environment(self, settings: dict[str, str]) -> dict[str, str]:
        others = {key: value for key, value in os.environ.items() if "QUANTBENCH_" not in key}
        ours = (self.values | settings).items()
        return others | {x if x.isupper() else f"QUANTBENCH_{x.upper()}": y for x, y in ours}


@contextmanager
def open_stack(
    kind: str, folder: Path, *, show_logs: bool = True, template: Stack | None = None
) -> Iterator[Stack]:
    """The database starts as a copy of the template's, which is quicker than migrating."""
    with ExitStack() as cleanup:
        # A home whose name would break any URL or command that it was pasted into unquoted.
        values = {"home": str(folder / "my home #1?%41"), "lock_dir": str(folder)}
        if template:
            shutil.copytree(template.values["home"], values["home"])
        if kind == "fleet":
            copied = make_url(template.values["database_url"]).database if template else "template1"
            values["database_url"] = cleanup.enter_context(_throwaway_database(copied))
            values["redis_prefix"] = cleanup.enter_context(_private_redis_prefix())
            values["broker_url"] = REDIS_URL
        stack = Stack(folder, values)
        try:
            yield stack
        finally:
            for program in stack.programs:
                program.process.terminate()
            for program in stack.programs:
                program.wait_to_end()
                if show_logs:
                    print(program.log)  # pytest shows it if the test failed


@contextmanager
def _throwaway_database(template: str) -> Iterator[str]:
    try:
        import psycopg
    except ImportError:
        raise Missing("psycopg") from None
    try:
        admin = psycopg.connect(POSTGRES_URL, autocommit=True, connect_timeout=5)
    except psycopg.OperationalError:
        raise Missing("Postgres (TEST_POSTGRES_URL)") from None
    name = f"quantbench_test_{uuid.uuid4().hex}"
    with admin:
        admin.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        try:
            yield make_url(POSTGRES_URL).set(database=name).render_as_string(hide_password=False)
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def _private_redis_prefix() -> Iterator[str]:
    try:
        import redis
    except ImportError:
        raise Missing("the redis package") from None
    prefix = f"quantbench-test-{uuid.uuid4().hex}:"
    with redis.Redis.from_url(REDIS_URL, socket_connect_timeout=5) as server:
        try:
            server.ping()
        except redis.RedisError:
            raise Missing("Redis (TEST_REDIS_URL)") from None
        try:
            yield prefix
        finally:
            for key in server.scan_iter(f"{prefix}*"):
                server.delete(key)


def working(parent: psutil.Process) -> list[psutil.Process]:
    """Its live descendants, less the fork server and its keepers."""
    found = []
    for process in parent.children(recursive=True):
        with suppress(psutil.Error):
            found += [process] if is_alive(process) and process.name() != IDLE_NAME else []
    return found


def worker_of(server: Program) -> psutil.Process:
    (worker,) = (
        x for x in psutil.Process(server.process.pid).children() if "worker" in x.cmdline()
    )
    return worker
