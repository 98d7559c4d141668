"""Progress reports. Like logging, they reach whoever listens without being passed along."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from quantbench.protocol.progress import Progress

T = TypeVar("T")

_SECONDS_BETWEEN_REPORTS = 0.2
_listener: ContextVar[Callable[[Progress], None] | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Callable[[Progress], None] | None) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report(stage: str, done: int = 0, total: int | None = None) -> None:
    send(Progress(stage=stage, done=done, total=total))


def send(update: Progress) -> None:
    if listener := _listener.get():
        listener(update)


def track(stage: str, items: Iterable[T], total: int) -> Iterator[T]:
    """Yield the items, and report how many have gone by."""
    due = 0.0
    for done, item in enumerate(items):
        if time.monotonic() >= due:
            report(stage, done, total)
            due = time.monotonic() + _SECONDS_BETWEEN_REPORTS
        yield item
