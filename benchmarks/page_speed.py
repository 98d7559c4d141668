"""How long the pages of a very large run and of the smallest take to draw, and --help to answer.

python -m benchmarks.page_speed URL MODEL DATA

It makes both runs on the server at URL, whose workers need OpenVINO and torch.

The large run has 12 variants, 3 runtimes and 8 batch sizes, less what a runtime cannot time. Each
time is the median of nine, from the request until the last chart is drawn. On a first visit the
browser's cache is empty.
"""

import shutil
import subprocess
import sys
import time
from statistics import median

import numpy as np
from playwright.sync_api import Browser, Page, sync_playwright

from benchmarks.common import print_table
from quantbench import Client

_ROUNDS = 9
_BRIEFLY = {"seconds": 0.2, "loads": 1}
_PRESETS = "int8 int8-dynamic int8-pow2 int4 sparse sparse-magnitude fp16 bf16"
_RECIPES = [
    {"name": each, "steps": [{"quantize": {"calibration": each}}]}
    for each in ("minmax", "percentile", "entropy")
]
SPECS = {
    "1 variant, 1 runtime, 1 batch size": {"variants": [], "sweep": {"batch_sizes": [1]}},
    "12 variants, 3 runtimes, 8 batch sizes": {
        "variants": [*_PRESETS.split(), *_RECIPES],
        "runtimes": ["onnxruntime-cpu", "openvino-cpu", "torch-cpu"],
        "sweep": {"batch_sizes": [2**each for each in range(8)]},
    },
}
_ALL_DRAWN = """() => [...document.querySelectorAll("[data-figure]")].every((x) => x._fullLayout)"""


def seconds_to_draw(page: Page, url: str) -> float:
    """Until the last chart is there."""
    started = time.perf_counter()
    page.goto(url)
    page.wait_for_function(_ALL_DRAWN)
    return time.perf_counter() - started


def cold_and_warm(browser: Browser, url: str) -> list[float]:
    """With an empty cache, and again with the scripts in it."""
    with browser.new_context(bypass_csp=True) as context:  # or it could not evaluate the test
        page = context.new_page()
        return [seconds_to_draw(page, url) for _ in range(2)]


def seconds_for_help() -> float:
    started = time.perf_counter()
    command = [sys.executable, "-m", "quantbench_cli", "--help"]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started


def main(url: str, model: str, data: str) -> None:
    with Client(url) as client:
        model_id, data_id = client.upload_model(model), client.upload_dataset(data)
        specs = (each | {"timing": _BRIEFLY} for each in SPECS.values())
        runs = [client.start_run(model_id, data_id=data_id, spec=each) for each in specs]
        timed = [sum(x["status"] == "ok" for x in client.wait(run).rows()) for run in runs]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        pages = [f"{url}/runs/{run}" for run in runs]
        in_turns = [[cold_and_warm(browser, page) for page in pages] for _ in range(_ROUNDS)]
    seconds = np.median(in_turns, axis=0)
    print_table(
        ["Run", "Timings", "First visit (s)", "Second visit (s)", "Ratios"],
        (
            [
                name,
                count,
                *map("{:.2f}".format, taken),
                "{:.2f}, {:.2f}".format(*taken / seconds[0]),
            ]
            for name, count, taken in zip(SPECS, timed, seconds, strict=True)
        ),
    )
    print(f"--help takes {median(seconds_for_help() for _ in range(_ROUNDS)):.2f} s.")


if __name__ == "__main__":
    main(*sys.argv[1:])
