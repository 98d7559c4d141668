"""What a runtime must offer."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from pydantic import JsonValue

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


class Engine(Protocol):
    def run(self, feeds: Tensors) -> Tensors:
        """Return only once the device has finished. Several threads may call this at once."""


class Runtime(Protocol):
    """Imports its vendor's library only inside its methods, which only child processes call."""

    model_kinds: tuple[str, ...]

    def probe(self) -> Available | Unavailable:
        """Say what it can do on this machine, or why it cannot run here."""

    def load(
        self, model: Path, threads: int, options: Mapping[str, str]
    ) -> AbstractContextManager[Engine]:
        """Load for exactly this runtime and device, or raise; never substitute another."""
