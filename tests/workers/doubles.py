"""Functions and a runtime for child processes to import."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from quantbench.errors import BadData
from quantbench_workers.process import progress
from quantbench_workers.process.child import Child
from quantbench_workers.runtimes.base import Engine
from quantbench_workers.runtimes.onnxruntime.cpu import OnnxRuntimeCpu


def add(a: int, b: int) -> int:
    progress.report("Adding", 1, 2)
    print("chatter that must not reach the reply")
    return a + b


def refuse() -> None:
    raise BadData("No good.", "Try again.")


def crash() -> None:
    os.kill(os.getpid(), signal.SIGSEGV)


def fill_the_disk() -> None:
    Path("/dev/full").write_bytes(b".")


def variable(name: str) -> str | None:
    return os.environ.get(name)


def start_grandchild() -> int:
    command = [sys.executable, "-c", "import time; time.sleep(60)"]
    return subprocess.Popen(command, start_new_session=True).pid


def process_id() -> int:
    return os.getpid()


def sleep() -> None:
    time.sleep(60)


class Treacherous(OnnxRuntimeCpu, Engine):
    """Crashes on a quantized file once its batch reaches a size, and logs every call."""

    def __init__(self, crashing_batch: int, log: Path) -> None:
        self.crashing_batch, self.log = crashing_batch, log

    @contextmanager
    def load(self, model, setup):
        self.quantized = b"QuantizeLinear" in model.read_bytes()
        with super().load(model, setup) as self.engine:
            yield self

    def run(self, feeds):
        if self.quantized and len(feeds["image"]) >= self.crashing_batch:
            crash()
        with self.log.open("a") as log:
            print(os.getpid(), len(feeds["image"]), file=log)
        return self.engine.run(feeds)


_calls = count(1)


def is_forked() -> bool:
    return "serve" in sys.argv


def count_calls() -> int:
    return next(_calls)


def count_calls_in_a_child() -> tuple[int, bool]:
    with Child() as child:
        return child.call(count_calls), child.call(is_forked)
