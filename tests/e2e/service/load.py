"""The service under load. The tests put on a little, and benchmarks/service_load.py a lot."""

import io
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np
import psutil
from sqlalchemy import MetaData, func, insert, literal, select

from quantbench.planning.dag import Concluded, Outcome
from quantbench.schema.evidence import Measured
from quantbench.server.db.tables import JobRow, RunRow
from tests.backend.server.bench import Bench
from tests.e2e.service.stacks import Program, Stack, wait_for
from tests.frontend.results import result, variant

MEASUREMENTS_IN_A_RUN = 100
_ROW_BYTES = 2**20


def add_finished_runs(bench: Bench, count: int) -> None:
    """One goes through the service. The others are copies of its rows."""
    run_id, names = bench.start_run("a", "b", "c"), ("fp32", "a", "b", "c")
    sizes = range(1, MEASUREMENTS_IN_A_RUN // len(names) + 1)
    concluded = Concluded(result=result(*(variant(x, 10, batch_sizes=sizes) for x in names)))
    while lease := bench.leases.claim_next("filler", ["onnxruntime-cpu"]):
        output = concluded if lease.job.kind == "conclude" else Measured()
        bench.leases.finish(lease, Outcome(output=output))
    runs, jobs = (each.__table__.to_metadata(MetaData()) for each in (RunRow, JobRow))
    run_columns = [each for each in runs.c if each.name != "id"]
    job_columns = [each for each in jobs.c if each.name not in ("id", "run_id")]
    for _ in range(count - 1):
        with bench.installation.database.writing() as session:
            run = select(*run_columns).where(runs.c.id == run_id)
            copy = session.scalar(insert(runs).from_select(run_columns, run).returning(runs.c.id))
            its_jobs = select(*job_columns, literal(copy)).where(jobs.c.run_id == run_id)
            session.execute(insert(jobs).from_select([*job_columns, "run_id"], its_jobs))


def busy_shares(stack: Stack, bench: Bench, workers: int, seconds: float, each: int) -> list[float]:
    """Of a fleet's workers: each one's share of the time in jobs, until the last build starts."""
    shared = {"SLEEPER_ITSELF": str(seconds), "store_url": str(bench.installation.store.root)}
    homes = (str(stack.folder / f"box{number}") for number in range(workers))
    for program in [stack.start_sleeper(home=home, **shared) for home in homes]:
        program.wait_to_say("ready for jobs", seconds=600)
    runs = [bench.start_run("a", "b", "c") for _ in range(workers * each // 5)]
    for run in runs:
        wait_for(
            lambda run=run: time.sleep(seconds / 5) or bench.service.runs.get(run).has_ended, 600
        )
    with bench.installation.database.reading() as session:
        jobs = session.scalars(select(JobRow)).all()
        assert {(job.status, job.attempt) for job in jobs} == {("succeeded", 1)}
        builds = JobRow.key.startswith("build")
        first = min(job.started_at for job in jobs)
        last = session.scalar(select(func.max(JobRow.started_at)).where(builds))
    slept = dict.fromkeys((job.worker for job in jobs), 0.0)
    for job in jobs:  # only the sleep counts, and not the claiming and recording around it
        slept[job.worker] += min(max((last - job.started_at).total_seconds(), 0), seconds)
    return [each / (last - first).total_seconds() for each in slept.values()]


@dataclass
class Upload:
    samples: int
    seconds: float
    added_mb: float  # to the server's memory, at most
    page_seconds: list[float]  # of the home page meanwhile


def upload_watched(server: Program, megabytes: int) -> Upload:
    def send() -> httpx.Response:
        parameters, content = {"filename": "large.npy"}, _npy_of(megabytes)
        return http.post("/api/v1/datasets", params=parameters, content=content)

    process = psutil.Process(server.process.pid)
    with (
        httpx.Client(base_url=server.url, timeout=600, trust_env=False) as http,
        ThreadPoolExecutor(1) as pool,
    ):
        http.get("/")
        started, memory, pages = time.perf_counter(), [process.memory_info().rss], []
        sending = pool.submit(send)
        while not sending.done():
            pages.append(http.get("/").raise_for_status().elapsed.total_seconds())
            memory.append(process.memory_info().rss)
            time.sleep(0.05)
        samples = sending.result().raise_for_status().json()["summary"]["samples"]
    return Upload(samples, time.perf_counter() - started, (max(memory) - memory[0]) / 1e6, pages)


def _npy_of(rows: int) -> Iterator[bytes]:
    facts = {"descr": "<f4", "fortran_order": False, "shape": (rows, _ROW_BYTES // 4)}
    np.lib.format.write_array_header_1_0(header := io.BytesIO(), facts)
    yield header.getvalue()
    yield from (bytes(_ROW_BYTES) for _ in range(rows))


def fuzz(stack: Stack, folder: Path, *flags: str) -> subprocess.CompletedProcess[str]:
    """Run schemathesis as an admin against a server of its own, which reaches no hub."""
    url = stack.start_server("--workers=0", token="fuzz", HF_HUB_OFFLINE="1").url
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run", f"{url}/openapi.json"),
        *("--header=Authorization: Bearer fuzz", "--checks=not_a_server_error", "--seed=1"),
        "--exclude-path-regex=/events$",  # it ends only when its run does
        "--exclude-path=/api/v1/destinations",  # or messages would go to made-up addresses
        *("--request-timeout=60", "--max-redirects=0", "--no-color", *flags),
    ]
    return subprocess.run(command, cwd=folder, env={}, capture_output=True, text=True)
