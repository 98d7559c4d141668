"""Leave the user's process with the variables and the random state that it had."""

import os
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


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


@contextmanager
def random_state_restored() -> Iterator[None]:
    """Even an unshuffled DataLoader draws a number, which would change a seeded script."""
    with ExitStack() as restoring:
        restoring.callback(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy"):
            restoring.callback(numpy.random.set_state, numpy.random.get_state())
        if torch := sys.modules.get("torch"):
            restoring.callback(torch.set_rng_state, torch.get_rng_state())
        yield
