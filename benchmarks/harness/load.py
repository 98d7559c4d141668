"""Put a server under load."""

import io
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import httpx
import numpy as np
import psutil
from sqlalchemy import MetaData, insert, literal, select

from benchmarks.harness.stacks import Program
from quantbench.server.db.tables import JobRow, RunRow
from quantbench.server.installation import Installation

_ROW_BYTES = 2**20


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


def copy_run(installation: Installation, run_id: int, copies: int) -> None:
    runs, jobs = (each.__table__.to_metadata(MetaData()) for each in (RunRow, JobRow))
    run_columns = [each for each in runs.c if each.name != "id"]
    job_columns = [each for each in jobs.c if each.name not in ("id", "run_id")]
    for _ in range(copies):
        with installation.database.writing() as session:
            run = select(*run_columns).where(runs.c.id == run_id)
            copy = session.scalar(insert(runs).from_select(run_columns, run).returning(runs.c.id))
            its_jobs = select(*job_columns, literal(copy)).where(jobs.c.run_id == run_id)
            session.execute(insert(jobs).from_select([*job_columns, "run_id"], its_jobs))
