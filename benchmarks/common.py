"""What the benchmarks share: running a command and watching its time and memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import psutil

from quantbench import Result

MOST_MEMORY_BYTES = 12e9  # a peer's calibration can take the whole machine


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_gb: float  # of the command and all its children together


def watched(command: Sequence[object], env: dict[str, str] | None = None) -> Cost:
    with tempfile.TemporaryFile("w+") as output:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(
            list(map(str, command)), env=os.environ | (env or {}), stdout=output, stderr=output
        )
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
            if peak > MOST_MEMORY_BYTES:
                process.kill()
                process.wait()
                raise MemoryError(f"it took over {MOST_MEMORY_BYTES / 1e9:.0f} GB")
            # Seldom, since looking takes time from the command that is being watched.
            with suppress(psutil.TimeoutExpired):
                process.wait(0.25)
        if process.returncode:
            output.seek(0)
            raise subprocess.SubprocessError(f"{command} failed:\n{output.read()[-2000:]}")
    return Cost(time.perf_counter() - started, peak / 1e9)


def quantbench(*arguments: object, spec: object = None, home: Path | None = None) -> Cost:
    """Run a command with an empty cache, or with that of `home`."""
    with tempfile.TemporaryDirectory() as empty:
        config = Path(empty, "spec.json")
        config.write_text(json.dumps(spec or {}))
        command = [sys.executable, "-m", "quantbench_cli", *arguments, "--config", config]
        return watched(command, {"QUANTBENCH_HOME": str(home or empty)})


def files_of(workload: Path) -> tuple[Path, Path, Path]:
    """Its model, calibration and evaluation samples, each a file of any suffix or a folder."""
    model, calibration, evaluation = (
        min(workload.glob(f"{name}*")) for name in ("model", "calibration", "evaluation")
    )
    return model, calibration, evaluation


def run_workload(workload: Path, out: Path, spec: object = None) -> tuple[Result, Cost]:
    model, calibration, evaluation = files_of(workload)
    flags = "--data", evaluation, "--calibration", calibration, "--out", out
    cost = quantbench("run", model, *flags, spec=spec)
    return Result.model_validate_json((out / "result.json").read_bytes()), cost


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in chain([headers, ["---"] * len(headers)], rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print(flush=True)


QUALITY_HEADERS = ("Speed-up", "Top-1", "Drop", "Agreement", "SQNR", "MB")


def quality_cells(result: Result, name: str) -> list[str]:
    variant = result.variant(name)
    if variant.status != "ok":
        return [f"{variant.status}: {variant.reason}"]
    quality, speedup = variant.quality[0], variant.measurements[0].speedup
    drop = quality.drop
    return [
        f"{speedup.value:.2f} ({speedup.low:.2f}–{speedup.high:.2f})" if speedup else "not timed",
        f"{quality.value:.1f}",
        f"{drop.value:.1f} ({drop.low:.1f} to {drop.high:.1f})" if drop else "",
        f"{quality.agreement:.1f}",
        f"{quality.sqnr_db:.1f}",
        f"{(variant.size_bytes or 0) / 1e6:.1f}",
    ]
