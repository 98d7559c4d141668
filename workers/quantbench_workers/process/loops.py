"""A deadline for one call of a model with a Loop, the one operator that may never end.

Native code cannot be interrupted, so an alarm ends the child process, and its parent says why.
"""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from quantbench.errors import TimedOut

_MEGABYTES = 20  # a larger model may rightly take longer, as when its loop decodes a sentence


@contextmanager
def loop_deadline(model_bytes: int) -> Iterator[None]:
    if signal.getsignal(signal.SIGALRM) != signal.SIG_DFL:  # the alarm is taken
        yield
        return
    seconds = _seconds_in_this_child() * max(model_bytes / (_MEGABYTES * 1e6), 1)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def loop_timed_out() -> TimedOut:
    return TimedOut(
        f"One call took over {_seconds():g} seconds (for each {_MEGABYTES} MB of a larger model), "
        "so the model's Loop may never end.",
        "If it is only slow, raise QUANTBENCH_LOOP_SECONDS where the job runs.",
    )


def _seconds() -> float:
    from quantbench.settings import load_settings  # whose import would delay every timed load

    return load_settings().loop_seconds


_seconds_in_this_child = cache(_seconds)
