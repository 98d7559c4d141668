"""What a runtime must offer."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import JsonValue

from quantbench.errors import OutOfMemory, QuantbenchError, Unsupported
from quantbench.record import Record
from quantbench.schema.assets import ModelKind, ModelSummary
from quantbench.schema.kernels import Executed
from quantbench.schema.options.steps import BASELINE
from quantbench.schema.result import Transfers
from quantbench.schema.workloads import Inference, Workload
from quantbench_workers.arrays import Tensors
from quantbench_workers.cache import Cache
from quantbench_workers.runtimes.forms import CPU_WITHOUT_VNNI, Form

Options = Mapping[str, Any]  # one value for each of the runtime's options in `quantbench.targets`
Shape = tuple[int, ...]
# By kernel, the best schedule that tuning found. None where none beat the default.
Schedules = Mapping[str, str | None]


class Available(Record):
    device: str
    version: str
    form: Form
    options: dict[str, JsonValue]
    environment: dict[str, JsonValue]
    against_saturation: dict[str, str] = {}  # where int8 sums overflow, options that prevent it
    machine: str | None = None  # if it can be tuned: equal wherever the same records hold


class Unavailable(Record):
    reason: str


class Shapes(NamedTuple):
    """The range of each input's shape that a loaded model will be given."""

    least: dict[str, Shape]
    most: dict[str, Shape]

    @classmethod
    def spanning(cls, calls: Iterable[Tensors]) -> Self:
        least: dict[str, Shape] = {}
        most: dict[str, Shape] = {}
        for name, array in (pair for feeds in calls for pair in feeds.items()):
            least[name] = tuple(map(min, least.get(name, array.shape), array.shape))
            most[name] = tuple(map(max, most.get(name, array.shape), array.shape))
        return cls(least, most)

    @property
    def are_fixed(self) -> bool:
        return bool(self.most) and self.least == self.most


@dataclass(frozen=True)
class Setup:
    """What is fixed when a model is loaded."""

    threads: int
    concurrency: int = 1
    options: Options = field(default_factory=dict)
    config: Mapping[str, str] = field(default_factory=dict)  # in the vendor's words, to diagnose
    shapes: Shapes = field(default_factory=lambda: Shapes({}, {}))  # if the runtime `fixes_shapes`
    cache: Cache | None = None  # for what it compiles
    workload: Workload = field(default_factory=Inference)
    # What is loaded, where that is the model as it came and not a variant's own file.
    kind: ModelKind = "onnx"
    precision: str = BASELINE  # to give a float32 model
    summary: ModelSummary | None = None  # of a language model's file, which says how it is fed

    @property
    def all_threads(self) -> int:
        """Each caller beyond the first brings one thread more."""
        return self.threads + self.concurrency - 1


class Staged(NamedTuple):
    """The workload, ready to be repeated by one caller."""

    seconds: Callable[[], float]  # does it once, and returns only when the device has finished
    transfers_ms: Transfers | None = None


class Engine(ABC):
    @abstractmethod
    def run(self, feeds: Tensors) -> Tensors:
        """From the host's memory to the host's memory."""

    def run_all(self, feeds: Tensors) -> Tensors:
        """To score: with any outputs that are sequences or maps as arrays too."""
        return self.run(feeds)

    def stage(self, batches: Sequence[Tensors]) -> Staged:
        """Called for each concurrent caller. An accelerator keeps the first batch in its memory."""
        endless = cycle(batches)
        return Staged(lambda: seconds_for_a_call(self, next(endless)))

    def observed(self) -> dict[str, JsonValue]:
        """How it really runs, where that may differ from what was asked."""
        return {}

    def inferred_shapes(self) -> dict[str, tuple[int, ...]] | None:
        """Of its outputs, with -1 for any size. They can be narrower than the file declares."""
        return None

    def compiled_file(self) -> Path | None:
        """What it has compiled, if that is worth keeping."""
        return None


class Runtime(ABC):
    """Imports its vendor's library only inside its methods, which only child processes call."""

    library: str  # the vendor's module
    form: Form = CPU_WITHOUT_VNNI  # right on any device. A probe may refine all but its style
    fixes_shapes = False  # whether a load is only good for `Setup.shapes`
    is_on_host = True
    shares_device = True  # whether several processes can have its device open at once
    loads_onnx = True
    may_be_very_slow = False  # if so, its calls are rationed to the spec's `timing.seconds`

    @abstractmethod
    def probe(self) -> Available | Unavailable:
        """Say what it can do on this machine, or why it cannot run here."""

    def environment(self, options: Options, scratch: Path) -> dict[str, str]:
        """Variables that must be set before the library loads."""
        return {}

    def slow_imports(self, workload: Workload) -> tuple[str, ...]:
        """Modules for a job to import once, and fork its untimed children from. Not a driver's."""
        return ()

    @abstractmethod
    def load(self, model: Path, setup: Setup) -> AbstractContextManager[Engine]:
        """Load for exactly this runtime and device, or raise; never substitute another."""

    def tuned(self, schedules: Schedules) -> "Runtime":
        """The same runtime, compiling with these."""
        raise Unsupported("This runtime cannot be tuned.")

    def has_profiler(self, setup: Setup) -> bool:
        return True

    @abstractmethod
    def profile(self, model: Path, setup: Setup, feeds: Tensors) -> list[Executed]:
        """Load anew, and give the kernels of a typical warm call, in running order."""


def seconds_for_a_call(engine: Engine, feeds: Tensors) -> float:
    started = time.perf_counter()
    engine.run(feeds)
    return time.perf_counter() - started


def call_for_a_profile(call: Callable[[], object]) -> int:
    """Make enough calls for steady figures, and say how many."""
    deadline, calls = time.monotonic() + 0.5, 0
    while calls < 3 or (calls < 30 and time.monotonic() < deadline):
        call()
        calls += 1
    return calls


def run_failure(library: str, feeds: Tensors, gist: str) -> QuantbenchError:
    shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in feeds.items())
    given = f" on {shapes}" if shapes else ""
    if re.search("bad_alloc|allocate|out of memory", gist, re.IGNORECASE):
        return OutOfMemory(f"Memory ran out{given}.", "Use smaller sizes, or free some.")
    return Unsupported(f"{library} cannot run it{given}: {gist}")
