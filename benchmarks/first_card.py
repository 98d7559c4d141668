"""Try quantbench on a GPU in under ten minutes, with no network and no installation.

It runs the self-test, fine-tuning, and fp16 against int8, fp8 and 2:4. Each step is a command of
its own with a deadline, the most telling go first, and the report is rewritten after each.

It needs torch 2.11 or later, any build of onnxruntime, and the dependencies in pyproject.toml
except the server's: alembic, argon2-cffi, celery, cronsim, fastapi, prometheus-client, sqlalchemy,
structlog, tzdata and uvicorn.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from harness.card_report import Json, Outcome, failures, report, support_rows
from harness.generated import write_encoder, write_resnet

SOURCES = [
    Path(__file__).parents[1] / x for x in ("alembic", "backend", "cli", "frontend", "workers")
]
OTHER_RUNTIMES = ("tensorrt", "onnxruntime-tensorrt", "onnxruntime-cuda", "onnxruntime-migraphx")
MINUTES = 9
LEAST_SECONDS = 20  # with less, a step is not worth starting

# Random weights have no accuracy to keep, so each recipe is the quickest to build of its kernels.
PRUNE = {"prune": {"method": "magnitude"}}
INT8 = {"quantize": {"calibration": "minmax", "activations": "static"}}
FP8 = {"quantize": {"weights": {"type": "fp8"}}}
HALF = {"cast": {"format": "fp16"}}
RECIPES = {
    "int8-fp16": [INT8, HALF],
    "fp8-fp16": [FP8, HALF],
    "sparse-fp16": [PRUNE, HALF],
    "sparse-int8-fp16": [PRUNE, INT8, HALF],
}


class Step(NamedTuple):
    title: str
    most_seconds: float  # of the usual MINUTES
    model: str
    spec: Json


def steps(device: str, others: list[str], small: bool) -> Iterator[Step]:
    on_gpu = device != "cpu"
    torch = "torch-cuda" if on_gpu else "torch-cpu"
    # A processor has no use for fp16 between the layers, and would not time such a file.
    recipes = RECIPES if on_gpu else {"int8": [INT8], "fp8": [FP8]}
    variants = ["fp16", *({"name": name, "steps": each} for name, each in recipes.items())]

    def timing(runtime: str, sizes: list[int], **options: object) -> Json:
        sweep = {"batch_sizes": sizes, "options": {runtime: options}}
        budget = {"loads": 1, "seconds": 0.1 if small else 1, "precision": 100}
        return {"variants": variants, "runtimes": [runtime], "sweep": sweep, "timing": budget}

    graphs = {"cuda_graph": True} if on_gpu else {}
    yield Step("a transformer", 200, "encoder", timing(torch, [2] if small else [1, 256], **graphs))
    training = {"iterations": 4 if small else 50, "training_device": device.partition(":")[0]}
    trained = [PRUNE, {"distill": training}, INT8, {"adaround": training}]
    finetuning = {"variants": [{"name": "finetuned", "steps": trained}]}
    yield Step("fine-tuning", 90, "small-resnet", timing(torch, [8]) | finetuning)
    if small:
        return
    for runtime in others:
        yield Step("ResNet-50's shape", 240, "resnet50", timing(runtime, [64]))
    yield Step("a transformer at more sizes", 150, "encoder", timing(torch, [8, 64], **graphs))
    compiled = timing(torch, [256], mode="compile", **graphs)
    yield Step("a transformer, compiled", 240, "encoder", compiled)
    for runtime in others:
        yield Step("a transformer", 240, "encoder", timing(runtime, [1, 256]))


class Session:
    def __init__(self, out: Path, scratch: Path, device: str, minutes: float) -> None:
        self._out, self._scratch, self._device = out, scratch, device
        self._end, self._patience = time.monotonic() + 60 * minutes, minutes / MINUTES
        self.outcomes: list[Outcome] = []

    def run(self, step: Step) -> None:
        number, model = len(self.outcomes), self._scratch / step.model
        results, config = self._scratch / str(number), self._scratch / f"{number}.json"
        config.write_text(json.dumps(step.spec))
        data = "--data", model / "evaluation.npz", "--calibration", model / "calibration.npz"
        flags = *data, "--config", config, "--out", results
        self.command(step.title, step.most_seconds, "run", model / "model.onnx", *flags)

    def command(self, title: str, most_seconds: float, *arguments: object) -> Json | None:
        started = time.monotonic()
        seconds = min(most_seconds * self._patience, self._end - started)
        problem, output = "No time was left for it.", None
        if seconds >= LEAST_SECONDS:
            problem, output = self._quantbench(arguments, seconds)
        self.outcomes.append(Outcome(title, time.monotonic() - started, problem, output))
        print(f"{title}: {'; '.join(failures(self.outcomes[-1])) or 'ok'}", flush=True)
        (self._out / "report.md").write_text(report(self.outcomes))
        (self._out / "support.md").write_text(support_rows(self.outcomes))
        (self._out / "results.json").write_text(json.dumps([x.output for x in self.outcomes]))
        return output

    def _quantbench(
        self, arguments: tuple[object, ...], seconds: float
    ) -> tuple[str | None, Json | None]:
        command = [sys.executable, "-m", "quantbench_cli", *map(str, arguments)]
        path = os.pathsep.join([*map(str, SOURCES), os.environ.get("PYTHONPATH", "")])
        env = {"PYTHONPATH": path, "QUANTBENCH_HOME": str(self._scratch), "QUANTBENCH_DEBUG": "1"}
        log = self._out / "log.txt"
        with log.open("a") as errors:
            process = subprocess.Popen(
                [*command, "--json", "--device", self._device],
                stdout=subprocess.PIPE,
                stderr=errors,
                env=os.environ | env,
                start_new_session=True,
            )
        try:
            printed, _ = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            return f"It was stopped after {seconds:.0f} s.", None
        last_words = log.read_text().strip().rpartition("\n")[2]
        return last_words if process.returncode else None, json.loads(printed or "null")


def main(out: Path, device: str, minutes: float, small: bool) -> int:
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        session = Session(out, scratch, device, minutes)
        tested = ("--runtimes", "torch-cpu") if small else ()
        doctor = session.command("the self-test", 120, "doctor", "--self-test", *tested) or {}
        ready = {each["name"] for each in doctor.get("runtimes", ()) if each["available"]}
        others = [each for each in OTHER_RUNTIMES if each in ready]
        write_encoder(scratch / "encoder", *((32, 1, 8) if small else (1024, 2, 128)))
        write_resnet(scratch / "small-resnet", 16, (1,), 16)
        if others:
            write_resnet(scratch / "resnet50", 64, (3, 4, 6, 3), 224)
        for step in steps(device, others, small):
            session.run(step)
    print(f"The report is {out / 'report.md'}")
    return int(any(map(failures, session.outcomes)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the folder for the report")
    parser.add_argument("--device", default="cuda:0", help="or cpu, to try the script itself")
    parser.add_argument("--minutes", type=float, default=MINUTES, help="for all steps together")
    parser.add_argument("--small", action="store_true", help="tiny models, and the first steps")
    sys.exit(main(**vars(parser.parse_args())))
