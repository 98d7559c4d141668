"""Leave the user's process with the variables that it had."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def variables_restored() -> Iterator[None]:
    """For importing what reads, or sets, environment variables as it loads."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name, _ in os.environ.items() - before.items():
            if name in before:
                os.environ[name] = before[name]
            else:
                del os.environ[name]
