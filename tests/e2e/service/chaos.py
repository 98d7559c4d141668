"""Jobs under random faults, and an audit of what became of them. `soak` runs it at length."""

import os
import random
import resource
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import psutil
import redis
from sqlalchemy import make_url, select

from benchmarks.harness.stacks import Stack, open_stack, wait_for, working
from quantbench.server.db.tables import JobRow
from quantbench.server.verification import file_faults
from quantbench_cli.service.startup import open_installation
from tests.backend.server.bench import Bench
from tests.e2e.service.backends import Link, free_ports, redis_server, s3_server
from tests.e2e.service.data_faults import VARIANTS, DataFaults, Harm
from tests.e2e.service.sleeper import content_of, figure_of
from tests.support import start_sleeper

LEASE_SECONDS = 3
JOBS_IN_A_RUN = 5
_WORKERS = 3
# What a job may fail of, under these faults: a full disk, three kills, or a damaged file.
_TRUE_REASONS = (
    *("File too large", "No usable temporary directory", "It crashed 3 times"),
    *("is damaged", "changed while it was in use"),
)


@dataclass
class Audit:
    faults: Counter
    harm: Harm
    jobs: int = 0
    attempts: int = 0
    failed_truly: int = 0  # and then succeeded when its run was retried
    lost: int = 0
    recorded_twice: int = 0


class Faults:
    """Each is a block, during which it lasts."""

    def __init__(self, stack: Stack, folder: Path, cleanup: ExitStack, chance: random.Random):
        self._stack, self._folder, self._chance = stack, folder, chance
        self._is_fleet = "database_url" in stack.values
        self._own_settings: list[dict[str, str]] = [{} for _ in range(_WORKERS)]
        self.kinds = [
            *(self.worker_killed, self.worker_frozen, self.worker_stopped, self.job_killed),
            *(self.disk_full, self.server_killed, self.broker_flushed),
            *(self.database_away, self.store_away),
        ]
        if self._is_fleet:
            self._lay_links(cleanup)
            self.kinds += [self.broker_restarted, self.worker_cut_off]

    @property
    def homes(self) -> list[Path]:
        own = (Path(each["home"]) for each in self._own_settings if each)
        return [self._stack.settings.home, *own]

    def server_url(self) -> str:
        self.keep_programs_running()
        return self._server.url

    def start_programs(self) -> None:
        self._server = self._stack.start_server("--workers=0")
        self._workers = [start_sleeper(self._stack, **own) for own in self._own_settings]

    def keep_programs_running(self) -> None:
        """As a container's restart policy would."""
        if self._server.process.poll() is not None:
            self._server = self._stack.start_server("--workers=0")
        for number, own in enumerate(self._own_settings):
            if self._workers[number].process.poll() is not None:
                self._workers[number] = start_sleeper(self._stack, **own)

    @contextmanager
    def worker_killed(self):
        self._busy_worker().kill()
        yield

    @contextmanager
    def worker_stopped(self):
        self._busy_worker().terminate()
        yield

    @contextmanager
    def worker_frozen(self):
        (worker := self._busy_worker()).suspend()
        try:
            yield
        finally:
            worker.resume()

    @contextmanager
    def job_killed(self):
        """As the kernel does when memory runs out."""
        for child in working(self._busy_worker()):
            with suppress(psutil.Error):
                child.kill()
        yield

    @contextmanager
    def disk_full(self):
        """No file of that worker's can grow, nor of the children that it starts."""
        worker, unlimited = self._busy_worker(), resource.RLIM_INFINITY
        for process in (worker, *worker.children()):  # it, and its fork server
            with suppress(psutil.Error):
                process.rlimit(resource.RLIMIT_FSIZE, (1000, unlimited))
        yield
        with suppress(psutil.Error):
            for process in (worker, *worker.children(), *working(worker)):
                process.rlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))

    @contextmanager
    def server_killed(self):
        self._server.process.kill()
        yield

    @contextmanager
    def broker_flushed(self):
        if self._is_fleet:
            with redis.Redis(port=self._redis_port) as own_server:
                own_server.flushall()
        else:
            with self._sqlite("broker.db") as broker:
                broker.execute("DELETE FROM kombu_message")
        yield

    @contextmanager
    def broker_restarted(self):
        self._redis.close()
        yield
        self._redis.enter_context(redis_server(self._folder, self._redis_port))

    @contextmanager
    def database_away(self):
        if self._is_fleet:
            with self._to_database.cut():
                yield
        else:
            with self._sqlite("quantbench.db") as database:
                database.execute("BEGIN IMMEDIATE")
                yield

    @contextmanager
    def store_away(self):
        if self._is_fleet:
            with self._to_store.cut():
                yield
        else:
            store = self._stack.settings.home / "store"
            unmounted = store.rename(store.with_name("unmounted"))
            yield
            unmounted.rename(store)

    @contextmanager
    def worker_cut_off(self):
        with ExitStack() as cuts:
            for link in self._chance.choice(self._own_links):
                cuts.enter_context(link.cut())
            yield

    def _lay_links(self, cleanup: ExitStack) -> None:
        def link(port: int, host: str = "127.0.0.1") -> Link:
            return cleanup.enter_context(closing(Link(host, port)))

        def through(database: int, broker: int, store: int) -> dict[str, str]:
            there = url.set(host="127.0.0.1", port=database)
            return {
                "database_url": there.render_as_string(hide_password=False),
                "broker_url": f"redis://127.0.0.1:{broker}",
                "AWS_ENDPOINT_URL": f"http://127.0.0.1:{store}",
            }

        url, (self._redis_port,) = make_url(self._stack.values["database_url"]), free_ports(1)
        self._redis = cleanup.enter_context(ExitStack())
        self._redis.enter_context(redis_server(self._folder, self._redis_port))
        s3 = cleanup.enter_context(s3_server(self._folder))
        cleanup.enter_context(patch.dict(os.environ, s3))
        self._to_database = link(url.port or 5432, url.host)
        self._to_store = link(make_url(s3["AWS_ENDPOINT_URL"]).port)
        shared = self._to_database.port, self._redis_port, self._to_store.port
        self._stack.values |= through(*shared) | {"store_url": "s3://chaos"}
        self._own_links = [[link(port) for port in shared] for _ in range(_WORKERS)]
        self._own_settings = [
            through(*(each.port for each in links)) | {"home": str(self._folder / f"box{number}")}
            for number, links in enumerate(self._own_links)
        ]

    def _busy_worker(self) -> psutil.Process:
        """Or, if none has become so after a while, an idle one."""
        for _ in range(100):
            self.keep_programs_running()
            workers = [psutil.Process(each.process.pid) for each in self._workers]
            if busy := [each for each in workers if working(each)]:
                break
            time.sleep(0.1)
        return self._chance.choice(busy or workers)

    def _sqlite(self, name: str):
        path = self._stack.settings.home / name
        return closing(sqlite3.connect(path, timeout=60, isolation_level=None))


def run_under_faults(
    kind: str,
    folder: Path,
    *,
    runs: int,
    faults: int,
    seed: int,
    longest: float = 3,
    long_outage: float = 0,
) -> Audit:
    """Most faults last up to `longest` seconds.

    The database's first outage lasts `long_outage` seconds longer, and so does the store's.
    """
    chance = random.Random(seed)
    with open_stack(kind, folder, show_logs=False) as stack, ExitStack() as cleanup:
        stack.values |= {"lease_seconds": str(LEASE_SECONDS), "SLEEPER_SECONDS": "0.5"}
        causes = Faults(stack, folder, cleanup, chance)
        bench = Bench(cleanup.enter_context(open_installation(stack.settings)), folder)
        causes.start_programs()
        data = DataFaults(bench, folder, chance, causes.homes, causes.server_url)
        audit, kinds = Audit(Counter(), data.harm), causes.kinds + data.kinds
        # With a generator of its own, since how often the faults draw depends on timing.
        order = _shuffled(kinds, random.Random(seed))
        for number, fault in zip(range(faults), order, strict=False):
            while len(data.models) < (number + 1) * runs / faults:  # so that each fault meets work
                data.start_run()
            time.sleep(chance.uniform(0.2, longest / 3))
            audit.faults[name := fault.__name__] += 1
            is_long = name.endswith("_away") and audit.faults[name] == 1
            seconds = 2 * LEASE_SECONDS if name == "worker_frozen" else chance.uniform(0.5, longest)
            with fault():
                time.sleep(seconds + is_long * long_outage)
            causes.keep_programs_running()
        for run_id in data.models:
            _see_through(bench, causes, run_id, audit)
        _check_records(bench, data.models, audit)
        data.download_all()
        audit.harm.lost_files += len(file_faults(bench.installation))
        audit.lost += runs * JOBS_IN_A_RUN - audit.jobs
        return audit


def _shuffled(kinds: list, chance: random.Random) -> Iterator:
    while True:
        yield from chance.sample(kinds, len(kinds))


def _see_through(bench: Bench, causes: Faults, run_id: int, audit: Audit) -> None:
    def ended():
        causes.keep_programs_running()
        return (run := bench.service.runs.get(run_id)).has_ended and run

    if failures := [job.failure for job in wait_for(ended, 180).jobs if job.failure]:
        assert all(any(x in failure for x in _TRUE_REASONS) for failure in failures), failures
        audit.failed_truly += len(failures)
        bench.service.runs.retry(run_id)
        wait_for(ended)


def _check_records(bench: Bench, models: dict[int, bytes], audit: Audit) -> None:
    with bench.installation.database.reading() as session:
        for row in session.scalars(select(JobRow)):
            audit.jobs, audit.attempts = audit.jobs + 1, audit.attempts + row.attempt
            # That line is written in the same transaction as the outcome.
            recorded = row.log.rpartition("is being retried")[2].count(" Done.\n")
            audit.lost += row.status != "succeeded" or not recorded
            audit.recorded_twice += recorded > 1
            if row.job.kind == "measure" and row.status == "succeeded":
                wanted = {x: figure_of(content_of(models[row.run_id], x)) for x in VARIANTS}
                audit.harm.wrong_figures += row.outcome.output.environment != wanted
