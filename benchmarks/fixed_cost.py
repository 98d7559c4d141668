"""What a run costs when it has next to nothing to do, and how soon the example has its result.

python -m benchmarks.fixed_cost run|example
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import httpx
import numpy as np
import onnx

from benchmarks.common import print_table, quantbench
from benchmarks.harness.models import conv_chain
from benchmarks.harness.stacks import open_stack, wait_for

REPEATS = 5


def python_start() -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import numpy, onnx, onnxruntime, pydantic"], check=True)
    return time.perf_counter() - started


def run(folder: Path) -> None:
    """Three variants and three loads, with an empty cache, in turns with the bare starts."""
    onnx.save(conv_chain(layers=2, channels=16, side=8), folder / "model.onnx")
    np.savez(folder / "data.npz", image=np.random.default_rng(0).random((60, 16, 8, 8), np.float32))
    flags = "--data", folder / "data.npz", "--out", folder / "out"
    spec = {"timing": {"seconds": 0.1, "loads": 3}}
    starts, runs = [], []
    for _ in range(REPEATS):
        starts += [python_start() for _ in range(3)]
        runs.append(quantbench("run", folder / "model.onnx", *flags, spec=spec).seconds)
    figures = median(starts), median(runs), median(runs) / median(starts)
    print_table(["Start (s)", "Run (s)", "In starts"], [[f"{each:.2f}" for each in figures]])


def example(folder: Path) -> None:
    with open_stack("embedded", folder, show_logs=False) as stack:
        started = time.perf_counter()
        url = stack.start_server("--example").url
        with httpx.Client(base_url=url, trust_env=False) as http:
            wait_for(lambda: time.sleep(0.4) or http.get("/api/v1/runs/1/result").is_success, 300)
        print(f"The example's result came after {time.perf_counter() - started:.0f} s.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"run": run, "example": example}[sys.argv[1]](Path(scratch))
