"""The service with many runs, many workers, a large upload, or generated requests.

python -m benchmarks.service_load pages|upload|fuzz embedded|fleet
python -m benchmarks.service_load workers fleet
"""

import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import mean, median

import httpx

from benchmarks.common import print_table
from quantbench_cli.service.startup import open_installation
from tests.backend.server.bench import Bench
from tests.e2e.service import load
from tests.e2e.service.stacks import Stack, open_stack

PAGES = ("/", "/runs?cursor=50", "/runs/50", "/workers", "/api/v1/runs", "/api/v1/runs/50/result")


def new_stack(kind: str, cleanup: ExitStack) -> tuple[Stack, Bench]:
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    stack = cleanup.enter_context(open_stack(kind, folder, show_logs=False))
    return stack, Bench(cleanup.enter_context(open_installation(stack.settings)), folder)


def seconds_for(http: httpx.Client, url: str) -> float:
    return http.get(url).raise_for_status().elapsed.total_seconds()


def pages(kind: str, cleanup: ExitStack) -> None:
    urls, rows = [], []
    for runs in (100, 10_000):
        stack, bench = new_stack(kind, cleanup)
        load.add_finished_runs(bench, runs)
        urls.append(stack.start_server("--workers=0").url)
    with httpx.Client(trust_env=False, timeout=60) as http:
        for page in PAGES:
            in_turns = [[seconds_for(http, url + page) for url in urls] for _ in range(30)]
            few, many = (1000 * median(each) for each in zip(*in_turns, strict=True))
            rows.append([page, f"{few:.0f}", f"{many:.0f}", f"{many / few:.2f}"])
    print_table(["Page", "ms with 100 runs", "ms with 10,000", "Ratio"], rows)


def workers(kind: str, cleanup: ExitStack) -> None:
    stack, bench = new_stack(kind, cleanup)
    stack.start_server("--workers=0")
    shares = load.busy_shares(stack, bench, workers=50, seconds=5, each=24)
    row = [len(shares), f"{mean(shares):.1%}", f"{min(shares):.1%}"]
    print_table(["Workers", "Busy", "The least busy"], [row])


def upload(kind: str, cleanup: ExitStack) -> None:
    server = new_stack(kind, cleanup)[0].start_server("--workers=0")
    with httpx.Client(trust_env=False) as http:
        idle = median(seconds_for(http, server.url) for _ in range(30))
    seen = load.upload_watched(server, megabytes=4096)
    page_ms = (1000 * each for each in (idle, median(seen.page_seconds), max(seen.page_seconds)))
    print_table(
        ["Seconds", "MB added", "Page ms before", "Meanwhile", "The slowest"],
        [[f"{each:.0f}" for each in (seen.seconds, seen.added_mb, *page_ms)]],
    )


def fuzz(kind: str, cleanup: ExitStack) -> None:
    stack, bench = new_stack(kind, cleanup)
    load.add_finished_runs(bench, 20)
    found = load.fuzz(stack, stack.folder, "--max-examples=50", "--max-time=150")
    print(found.stdout)
    sys.exit(found.returncode)


if __name__ == "__main__":
    benchmark = {each.__name__: each for each in (pages, workers, upload, fuzz)}[sys.argv[1]]
    with ExitStack() as cleanup:
        benchmark(sys.argv[2], cleanup)
