"""torch's failures, in our own words."""

from collections.abc import Iterator
from contextlib import contextmanager

from quantbench.errors import QuantbenchError
from quantbench_workers.arrays import Tensors
from quantbench_workers.runtimes.base import run_failure


@contextmanager
def in_our_words(feeds: Tensors) -> Iterator[None]:
    try:
        yield
    except (QuantbenchError, MemoryError):
        raise
    except Exception as error:  # torch, its compiler and the models' code share no base class
        gist = f"{' '.join(str(error).split()) or type(error).__name__:.400}".rstrip(".")
        raise run_failure("torch", feeds, f"{gist}.") from error
