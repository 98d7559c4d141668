"""Real processes, killed in the middle of real work."""

import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from benchmarks.harness.stacks import is_alive, wait_for, worker_of, working
from quantbench import Client
from tests.e2e.service.calls import files_in, unfinished_upload


def start_slow_run(client, workload, seconds=2):
    """Give the id of a run whose first job is under way, and will be for a while."""
    timing = {"seconds": seconds, "loads": 1}
    spec = {"variants": [], "timing": timing, "sweep": {"batch_sizes": [1]}}
    run_id = client.start_run(client.upload_model(workload / "model.onnx"), spec=spec)
    wait_for(lambda: client.run(run_id).jobs[0].progress)
    return run_id


def test_a_killed_worker_is_replaced_and_its_job_is_done_again(stack, workload):
    server = stack.start_server(lease_seconds="4")
    with Client(server.url) as client:
        run_id = start_slow_run(client, workload)
        worker = worker_of(server)
        its_job = working(worker)

        worker.kill()

        wait_for(lambda: not any(map(is_alive, its_job)), seconds=10)
        assert client.wait(run_id).variant("fp32").status == "ok"
        assert [job.attempt for job in client.run(run_id).jobs] == [2, 1]


def test_a_killed_server_takes_its_workers_along_and_loses_nothing(stack, workload):
    server = stack.start_server()
    with Client(server.url) as client, ThreadPoolExecutor(1) as pool:
        run_id = start_slow_run(client, workload)
        waiting = pool.submit(client.wait, run_id)
        with unfinished_upload(server):
            (half_written,) = wait_for(
                lambda: [path for path in files_in(stack, "scratch") if path.name == "upload"]
            )
            family = psutil.Process(server.process.pid).children(recursive=True)

            server.process.kill()

            wait_for(lambda: not any(map(is_alive, family)), seconds=15)
        stack.start_server(f"--port={httpx.URL(server.url).port}")

        assert not half_written.exists()
        assert waiting.result().variant("fp32").status == "ok"


@pytest.mark.parametrize(
    ("stack", "stop"), [("embedded", signal.SIGINT), ("fleet", signal.SIGTERM)], indirect=["stack"]
)
def test_a_stopped_worker_hands_its_job_back_and_a_stopped_server_ends_its_streams(
    stack, workload, stop
):
    worker = stack.start_worker()  # on a fresh home, at the same moment as the server
    server = stack.start_server("--workers=0")
    with (
        Client(server.url) as client,
        httpx.Client(base_url=server.url, trust_env=False, timeout=60) as http,
    ):
        run_id = start_slow_run(client, workload, seconds=600)
        its_job = psutil.Process(worker.process.pid).children(recursive=True)

        worker.process.send_signal(stop)

        assert worker.process.wait(timeout=15) == 0
        assert client.run(run_id).jobs[0].status == "queued"
        assert http.get("/api/v1/workers").json()["items"] == []
        wait_for(lambda: not any(map(is_alive, its_job)), seconds=10)

        with http.stream("GET", f"/api/v1/runs/{run_id}/events") as events:
            server.process.send_signal(stop)
            assert events.read().startswith(b"data: ")
        assert server.process.wait(timeout=15) == 0
    assert "Traceback" not in worker.log + server.log
