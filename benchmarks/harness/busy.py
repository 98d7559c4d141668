"""Other work on the machine that comes and goes, as a neighbour's would."""

import multiprocessing
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_SHORTEST_SECONDS, _LONGEST_SECONDS = 0.5, 20  # from a part of one run to several whole ones


@contextmanager
def load_that_comes_and_goes(cores: int, seed: int) -> Iterator[None]:
    """For half of the time, in spells, anything from one core to all of them is kept busy."""
    spawn, start = multiprocessing.get_context("spawn"), time.time()
    neighbours = [
        spawn.Process(target=_work_and_rest, args=(rank, cores, seed, start), daemon=True)
        for rank in range(cores)
    ]
    for each in neighbours:
        each.start()
    try:
        yield
    finally:
        for each in neighbours:
            each.kill()
            each.join()


def _work_and_rest(rank: int, cores: int, seed: int, until: float) -> None:
    """All draw the same numbers, and so keep to the same spells."""
    rng, parent = random.Random(seed), multiprocessing.parent_process()

    def spell() -> float:
        return _SHORTEST_SECONDS * (_LONGEST_SECONDS / _SHORTEST_SECONDS) ** rng.random()

    # One takes only a core. The other also takes the caches and the memory's bandwidth.
    small, large = np.ones(4_000, np.float32), np.ones(16_000_000, np.float32)
    while parent.is_alive():
        values, takes_part = rng.choice((small, large)), rank < rng.randint(1, cores)
        until += spell()
        while takes_part and time.time() < until:
            np.sqrt(values, out=values)
        until += spell()
        time.sleep(max(until - time.time(), 0))
