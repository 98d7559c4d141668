"""What a runtime must offer."""

import re
import time
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from pydantic import JsonValue

from quantbench.errors import OutOfMemory, QuantbenchError, Unsupported
from quantbench.record import Record
from quantbench_workers.arrays import Tensors
from quantbench_workers.forms import Form


class Available(Record):
    device: str
    version: str
    form: Form
    options: dict[str, JsonValue]
    environment: dict[str, JsonValue]
    against_saturation: dict[str, str] = {}  # where int8 sums overflow, options that prevent it


class Unavailable(Record):
    reason: str


class Setup(Record):
    """What is fixed when a model is loaded."""

    threads: int
    concurrency: int = 1
    options: dict[str, str] = {}

    @property
    def all_threads(self) -> int:
        """Each caller beyond the first brings one thread more."""
        return self.threads + self.concurrency - 1


class Executed(NamedTuple):
    """One kernel in a runtime's own profile."""

    operator: str
    # Nodes or tensors of the file that it may stand for, the likeliest first. Others are ignored.
    names: tuple[str, ...]
    role: Literal["product", "conversion", "other"]
    precision: str  # "int8", "fp32" and so on
    device: str
    ms: float


class Engine(Protocol):
    def run(self, feeds: Tensors) -> Tensors:
        """Return only once the device has finished. Several threads may call this at once."""


class Runtime(Protocol):
    """Imports its vendor's library only inside its methods, which only child processes call."""

    library: str  # the vendor's module
    model_kinds: tuple[str, ...]

    def probe(self) -> Available | Unavailable:
        """Say what it can do on this machine, or why it cannot run here."""

    def load(self, model: Path, setup: Setup) -> AbstractContextManager[Engine]:
        """Load for exactly this runtime and device, or raise; never substitute another."""

    def profile(self, model: Path, setup: Setup, feeds: Tensors) -> list[Executed]:
        """Load anew, and give the kernels of a typical warm call, in running order."""


def seconds_for_a_call(engine: Engine, feeds: Tensors) -> float:
    started = time.perf_counter()
    engine.run(feeds)
    return time.perf_counter() - started


def call_for_a_profile(engine: Engine, feeds: Tensors) -> int:
    """Make enough calls for steady figures, and say how many."""
    deadline, calls = time.monotonic() + 0.5, 0
    while calls < 3 or (calls < 30 and time.monotonic() < deadline):
        engine.run(feeds)
        calls += 1
    return calls


def run_failure(library: str, feeds: Tensors, gist: str) -> QuantbenchError:
    shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in feeds.items())
    if re.search("bad_alloc|allocate|out of memory", gist, re.IGNORECASE):
        return OutOfMemory(f"Memory ran out on {shapes}.", "Use smaller sizes, or free some.")
    return Unsupported(f"{library} cannot run it on {shapes}: {gist}")
