"""The service under load. The tests put on a little, and `soak` a lot."""

import subprocess
import sys
from pathlib import Path

from sqlalchemy import func, select

from benchmarks.harness.load import copy_run
from benchmarks.harness.stacks import Stack, wait_for
from quantbench.planning.dag import Concluded, Outcome
from quantbench.schema.evidence import Measured
from quantbench.server.db.tables import JobRow
from tests.backend.server.bench import Bench
from tests.frontend.results import result, variant
from tests.support import start_sleeper

MEASUREMENTS_IN_A_RUN = 100


def add_finished_runs(bench: Bench, count: int) -> None:
    """One goes through the service. The others are copies of its rows."""
    run_id, names = bench.start_run("a", "b", "c"), ("fp32", "a", "b", "c")
    sizes = range(1, MEASUREMENTS_IN_A_RUN // len(names) + 1)
    (file := bench.installation.settings.home / "variant.onnx").write_bytes(b"stands for a model")
    files = dict.fromkeys((f"variants/{x}.onnx" for x in names), bench.installation.store.add(file))
    variants = (variant(x, 10, batch_sizes=sizes) for x in names)
    concluded = Concluded(result=result(*variants, files=files))
    while lease := bench.leases.claim_next("filler", ["onnxruntime-cpu"]):
        output = concluded if lease.job.kind == "conclude" else Measured()
        bench.leases.finish(lease, Outcome(output=output))
    copy_run(bench.installation, run_id, count - 1)


def busy_shares(stack: Stack, bench: Bench, workers: int, seconds: float, each: int) -> list[float]:
    """Of a fleet's workers: each one's share of the time in jobs, until the last build starts."""
    shared = {"SLEEPER_ITSELF": str(seconds), "store_url": str(bench.installation.store.root)}
    homes = (str(stack.folder / f"box{number}") for number in range(workers))
    for program in [start_sleeper(stack, home=home, **shared) for home in homes]:
        program.wait_to_say("ready for jobs", seconds=600)
    runs = [bench.start_run("a", "b", "c") for _ in range(workers * each // 5)]
    for run in runs:
        wait_for(lambda run=run: bench.service.runs.get(run).has_ended, 600, 0.1 + seconds / 5)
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
