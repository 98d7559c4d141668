"""Libraries that only some work needs, and how to add them."""

from collections.abc import Iterator
from contextlib import contextmanager

from quantbench.errors import BadInput


def how_to_add(extras: str) -> str:
    """Several have commas between them."""
    return (
        f"Add it with 'make install EXTRAS={extras}' in a clone, "
        f"or else with: pip install 'quantbench[{extras}]'"
    )


@contextmanager
def needing(extra: str, purpose: str) -> Iterator[None]:
    """Put the imports in this block."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise BadInput(
            f"{purpose} needs {error.name}, which is not installed.", how_to_add(extra)
        ) from error
