"""The service with many runs, a large upload, or many event streams.

python -m benchmarks.service_load pages|upload|streams embedded|fleet
"""

import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import httpx
import onnx
import psutil

from benchmarks.common import print_table
from benchmarks.harness import load
from benchmarks.harness.models import conv_chain
from benchmarks.harness.stacks import Stack, open_stack
from quantbench import Client
from quantbench_cli.service.startup import open_installation

PAGES = ("/", "/runs?cursor=50", "/runs/50", "/workers", "/api/v1/runs", "/api/v1/runs/50/result")


def new_stack(kind: str, cleanup: ExitStack) -> Stack:
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    return cleanup.enter_context(open_stack(kind, folder, show_logs=False))


def server_with_runs(stack: Stack, runs: int) -> str:
    """One is real, with 100 measurements. The others are copies of its rows."""
    url, worker = stack.start_server("--workers=0").url, stack.start_worker()
    onnx.save(conv_chain(layers=2, channels=16, side=8), stack.folder / "chain.onnx")
    spec = {
        "variants": ["int8", "int8-dynamic", "sparse"],
        "sweep": {"batch_sizes": list(range(1, 26))},
        "timing": {"seconds": 0.1, "loads": 1},
    }
    with Client(url) as client:
        run_id = client.start_run(client.upload_model(stack.folder / "chain.onnx"), spec=spec)
        client.wait(run_id)
    worker.stop()
    with open_installation(stack.settings) as installation:
        load.copy_run(installation, run_id, runs - 1)
    return url


def seconds_for(http: httpx.Client, url: str) -> float:
    return http.get(url).raise_for_status().elapsed.total_seconds()


def pages(kind: str, cleanup: ExitStack) -> None:
    urls, rows = [server_with_runs(new_stack(kind, cleanup), runs) for runs in (100, 10_000)], []
    with httpx.Client(trust_env=False, timeout=60) as http:
        for page in PAGES:
            in_turns = [[seconds_for(http, url + page) for url in urls] for _ in range(30)]
            few, many = (1000 * median(each) for each in zip(*in_turns, strict=True))
            rows.append([page, f"{few:.0f}", f"{many:.0f}", f"{many / few:.2f}"])
    print_table(["Page", "ms with 100 runs", "ms with 10,000", "Ratio"], rows)


def upload(kind: str, cleanup: ExitStack) -> None:
    server = new_stack(kind, cleanup).start_server("--workers=0")
    with httpx.Client(trust_env=False) as http:
        idle = median(seconds_for(http, server.url) for _ in range(30))
    seen = load.upload_watched(server, megabytes=4096)
    page_ms = (1000 * each for each in (idle, median(seen.page_seconds), max(seen.page_seconds)))
    print_table(
        ["Seconds", "MB added", "Page ms before", "Meanwhile", "The slowest"],
        [[f"{each:.0f}" for each in (seen.seconds, seen.added_mb, *page_ms)]],
    )


def streams(kind: str, cleanup: ExitStack) -> None:
    """No worker comes, so every run stays queued."""
    stack, seconds, rows = new_stack(kind, cleanup), 20, []
    server = stack.start_server("--workers=0")
    onnx.save(conv_chain(layers=2, channels=16, side=8), stack.folder / "chain.onnx")
    with Client(server.url) as client:
        model = client.upload_model(stack.folder / "chain.onnx")
        run_ids = [client.start_run(model, spec={"variants": ["int8"]}) for _ in range(100)]
    process = psutil.Process(server.process.pid)
    followed = {"none": [], "100 of one run": run_ids[:1] * 100, "100 of 100 runs": run_ids}
    for name, ids in followed.items():
        with httpx.Client(trust_env=False, timeout=60) as http, ExitStack() as held:
            for run_id in ids:
                held.enter_context(http.stream("GET", f"{server.url}/api/v1/runs/{run_id}/events"))
            time.sleep(3)
            before = sum(process.cpu_times()[:2])
            time.sleep(seconds)
            rows.append([name, f"{sum(process.cpu_times()[:2]) - before:.2f}"])
    print_table(["Streams", f"The server's CPU seconds in {seconds} s"], rows)


if __name__ == "__main__":
    benchmark = {each.__name__: each for each in (pages, upload, streams)}[sys.argv[1]]
    with ExitStack() as cleanup:
        benchmark(sys.argv[2], cleanup)
