"""Checks of users' files: a few at a time, and only for as long as their client waits."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from anyio import CancelScope, CapacityLimiter, from_thread, to_thread
from starlette.requests import ClientDisconnect, Request

from quantbench.protocol.inspection import raise_if_abandoned

T = TypeVar("T")

# Checking a model takes a few times its size in memory, so further uploads wait their turn.
CHECKS_AT_ONCE = CapacityLimiter(2)


async def run_check(request: Request, check: Callable[[], T]) -> T:
    """For a request whose body has been read, or is of no use."""

    def check_on_a_thread() -> T:
        raise_if_abandoned.set(from_thread.check_cancelled)  # the thread has a context of its own
        return check()

    with CancelScope() as waiting:
        watcher = asyncio.create_task(_cancel_on_disconnect(request, waiting))
        try:
            return await to_thread.run_sync(check_on_a_thread, limiter=CHECKS_AT_ONCE)
        finally:
            watcher.cancel()
    raise ClientDisconnect


async def _cancel_on_disconnect(request: Request, scope: CancelScope) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    scope.cancel()
