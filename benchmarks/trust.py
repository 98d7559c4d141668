"""Show how far the verdicts can be trusted, on a model of about 1 ms that is built here.

Each comparison is of a separately loaded file against fp32. A run holds five of them.

timing.seconds is 3, which is less than the default. The naive loop times 100 calls of one file and
then of the other, and calls a gap of over 2% a difference.
"""

import argparse
import multiprocessing
import os
import random
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import pairwise
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from common import print_table
from quantbench.analysis.speed import measurement_of
from quantbench.schema.result import Measurement, Point
from quantbench.schema.spec import Timing
from quantbench_workers.data.random_inputs import random_samples
from quantbench_workers.measure.runtime_context import ModelToLoad, RuntimeContext
from quantbench_workers.measure.timed_variant import TimedVariant
from quantbench_workers.measure.timing import time_variants
from quantbench_workers.models.check import inspect_model
from quantbench_workers.runtimes.onnxruntime.cpu import OPTIONS, OnnxRuntimeCpu

LAYERS, SHAPE, IN_A_RUN = 20, (1, 32, 16, 16), 5
FEEDS = {"x": np.random.default_rng(0).standard_normal(SHAPE, np.float32)}


def write_chain(path: Path, layers: int) -> Path:
    """Equal convolutions in a row, so that a tenth more of them is a tenth more work."""
    weight = np.random.default_rng(0).standard_normal((32, 32, 3, 3), np.float32) / 17
    names = ["x", *(f"t{index}" for index in range(layers - 1)), "y"]
    nodes = [helper.make_node("Conv", [a, "w"], [b], pads=[1] * 4) for a, b in pairwise(names)]
    x, y = (helper.make_tensor_value_info(name, 1, ["batch", *SHAPE[1:]]) for name in "xy")
    graph = helper.make_graph(nodes, "chain", [x], [y], [numpy_helper.from_array(weight, "w")])
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path
    )
    return path


def ours(files: list[Path], threads: int, seconds: float, seed: int) -> list[Measurement]:
    """The timing of a run, without its building, scoring and profiling. The first file is fp32."""
    model = inspect_model(files[0], files[0].name, files[0].parent).summary
    samples = random_samples(model, 32, seed, files[0].with_suffix(".npz"))
    point = Point(batch_size=1, threads=threads, concurrency=1)
    everyone = [
        TimedVariant(RuntimeContext(OnnxRuntimeCpu()), {point: ModelToLoad(file)}, samples)
        for file in files
    ]
    time_variants(everyone, [point], Timing(seconds=seconds), seed)
    series = [variant.series(point) for variant in everyone]
    return [measurement_of(each, series[0], "", "", None) for each in series]


def bare_loop(model: Path, threads: int, calls: int, config: dict[str, str]) -> float:
    """The median, in milliseconds."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    for key, value in config.items():
        options.add_session_config_entry(key, value)
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    times = []
    for _ in range(10 + calls):
        started = time.perf_counter()
        session.run(None, FEEDS)
        times.append(time.perf_counter() - started)
    return statistics.median(times[10:]) * 1e3


def naive(model: Path, other: Path, threads: int) -> str:
    """One after the other, and called different beyond the same 2%."""
    speedup = bare_loop(model, threads, 100, {}) / bare_loop(other, threads, 100, {})
    return "faster" if speedup > 1.02 else "slower" if speedup < 0.98 else "same"


def come_and_go() -> None:
    pauses = random.Random(0)
    while True:
        until = time.monotonic() + pauses.uniform(0.05, 1)
        while time.monotonic() < until:
            pass
        time.sleep(pauses.uniform(0.05, 1))


@contextmanager
def busy_neighbour() -> Iterator[None]:
    process = multiprocessing.Process(target=come_and_go, daemon=True)
    process.start()
    try:
        yield
    finally:
        process.kill()


def verdicts(model: Path, count: int, seconds: float) -> Iterator[tuple[object, ...]]:
    cores, slower = len(os.sched_getaffinity(0)), write_chain(model.with_name("slower.onnx"), 22)
    for title, other, threads, beside in (
        ("Its own copy", model, cores, nullcontext),
        ("Its own copy, beside a busy process", model, cores, busy_neighbour),
        ("10% more work", slower, 1, nullcontext),
    ):
        with beside():
            runs = (
                ours([model, *[other] * IN_A_RUN], threads, seconds, seed)
                for seed in range(count // IN_A_RUN)
            )
            said = {
                "quantbench": [each.verdict for run in runs for each in run[1:]],
                "naive loop": [naive(model, other, threads) for _ in range(count)],
            }
        for method, words in said.items():
            counts = Counter(words)
            yield (
                title,
                threads,
                method,
                *(counts[x] for x in ("faster", "slower", "same", "unsure")),
            )


def against_a_bare_loop(model: Path, seconds: float) -> None:
    medians: list[tuple[float, float]] = []
    for seed in range(9):
        [measurement] = ours([model], 1, seconds, seed)
        medians.append((measurement.latency_ms.p50, bare_loop(model, 1, 1000, OPTIONS)))
    ratios = sorted(own / bare for own, bare in medians)
    print(
        f"Our median over a bare loop's, of {medians[0][1]:.2f} ms, on one thread: "
        f"{statistics.median(ratios):.3f} (nine pairs, from {ratios[0]:.3f} to {ratios[-1]:.3f}).\n"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--comparisons", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=3, help="the spec's timing.seconds")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        chain = write_chain(Path(temporary, "chain.onnx"), LAYERS)
        against_a_bare_loop(chain, arguments.seconds)
        print_table(
            ("Against fp32", "Threads", "Method", "Faster", "Slower", "Same", "Unsure"),
            verdicts(chain, arguments.comparisons, arguments.seconds),
        )
