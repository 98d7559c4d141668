"""Libraries that only some inputs need."""

from collections.abc import Iterator
from contextlib import contextmanager

from quantbench.errors import BadInput


@contextmanager
def needing(extra: str, purpose: str) -> Iterator[None]:
    """Put the imports in this block."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise BadInput(
            f"{purpose} needs {error.name}, which is not installed.",
            f"Install it with: pip install 'quantbench[{extra}]'.",
        ) from error
