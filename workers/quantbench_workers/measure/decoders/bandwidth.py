"""How fast the processor's threads can read memory, which bounds a language model's decoding."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

_BYTES = 2**29  # more than any cache holds
_TRIES = 5


def bytes_a_second(threads: int) -> float:
    """The best of a few sweeps over a large array."""
    parts = np.array_split(np.ones(_BYTES // 4, np.float32), threads)
    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(_TRIES):
            started = time.perf_counter()
            list(pool.map(np.max, parts))
            times.append(time.perf_counter() - started)
    return _BYTES / min(times)
