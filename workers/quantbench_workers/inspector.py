"""Check a user's file in a short child process, under limits."""

import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from quantbench.errors import BadData, BadInput, BadModel, QuantbenchError
from quantbench.sources import DataSummary, Inspected, ModelSummary
from quantbench_workers.child import Child

R = TypeVar("R")

MAX_SECONDS = 300
MAX_MEMORY_BYTES = 12 * 2**30  # parsing the largest protobuf, 2 GB, takes three times its size


class ChildInspector:
    """The `Inspector` that the command line uses, and hands to the API."""

    def model(self, path: Path, filename: str, scratch: Path) -> Inspected[ModelSummary]:
        return _under_limits(_inspect_model, BadModel, path, filename, scratch)

    def data(self, path: Path, filename: str, scratch: Path) -> Inspected[DataSummary]:
        return _under_limits(_inspect_data, BadData, path, filename, scratch)


def _under_limits(
    inspect: Callable[[Path, str, Path], R],
    refusal: type[BadInput],
    path: Path,
    filename: str,
    scratch: Path,
) -> R:
    deadline = time.monotonic() + MAX_SECONDS

    def check_deadline() -> None:
        if time.monotonic() > deadline:
            raise QuantbenchError(f"Checking it took over {MAX_SECONDS} seconds.")

    try:
        with Child(on_tick=check_deadline, env={"OPENBLAS_NUM_THREADS": "1"}) as child:
            child.call(_limit_memory)
            return child.call(inspect, path, filename, scratch)
    except BadInput:
        raise
    except QuantbenchError as error:
        raise refusal(f"'{filename}' cannot be read. {error.cause}", "Is it damaged?") from error


def _limit_memory() -> None:
    if sys.platform == "linux":
        _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
        if ceiling == resource.RLIM_INFINITY or ceiling > MAX_MEMORY_BYTES:
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))


# The readers are imported in the child, so that the server loads no model parser.


def _inspect_model(path: Path, filename: str, scratch: Path) -> Inspected[ModelSummary]:
    from quantbench_workers.models.check import inspect_model

    return inspect_model(path, filename, scratch)


def _inspect_data(path: Path, filename: str, scratch: Path) -> Inspected[DataSummary]:
    from quantbench_workers.data.check import inspect_data

    return inspect_data(path, filename, scratch)
