"""Follow runs for the event streams. However many there are, one task looks at the database."""

import asyncio
from collections.abc import AsyncIterator, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Event

from anyio import to_thread

from quantbench.errors import QuantbenchError
from quantbench.protocol.resources import Run
from quantbench.server.db.engine import DATABASE_AWAY
from quantbench.server.runs import Runs

_SECONDS_BETWEEN_LOOKS = 0.5


@dataclass(eq=False)
class _Follower:
    run_id: int
    run: Run | None  # None once it cannot be read, as when it is deleted. The client asks again
    fingerprint: Hashable = None
    has_news: asyncio.Event = field(default_factory=asyncio.Event)

    def tell(self, run: Run | None) -> None:
        if run != self.run:
            self.run = run
            self.has_news.set()


class RunEvents:
    def __init__(self, runs: Runs, stopping: Event) -> None:
        self._runs, self._stopping = runs, stopping
        self._followers: set[_Follower] = set()
        self._looking: asyncio.Task[None] | None = None

    async def follow(self, run: Run) -> AsyncIterator[Run]:
        """As it is now, then after each change, until it has ended."""
        yield run
        if run.has_ended:
            return
        self._followers.add(follower := _Follower(run.id, run))
        if self._looking is None or self._looking.done():
            self._looking = asyncio.create_task(self._keep_looking())
        try:
            while not run.has_ended and await follower.has_news.wait() and follower.run:
                follower.has_news.clear()
                yield (run := follower.run)
        finally:
            self._followers.discard(follower)

    async def _keep_looking(self) -> None:
        try:
            with suppress(*DATABASE_AWAY):
                while self._followers and not self._stopping.is_set():
                    await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
                    # One that joins during the look may know a later state than it finds.
                    followers = list(self._followers)
                    fingerprints, changed = await to_thread.run_sync(self._look, followers)
                    for each in followers:
                        each.fingerprint = fingerprints.get(each.run_id)
                        each.tell(changed.get(each.run_id, each.run))
        finally:
            while self._followers:
                self._followers.pop().tell(None)

    def _look(
        self, followers: list[_Follower]
    ) -> tuple[Mapping[int, Hashable], dict[int, Run | None]]:
        now = self._runs.fingerprints({each.run_id for each in followers})
        stale = {
            x.run_id for x in followers if x.run_id not in now or now[x.run_id] != x.fingerprint
        }
        return now, {run_id: self._read(run_id) for run_id in stale}

    def _read(self, run_id: int) -> Run | None:
        with suppress(QuantbenchError):
            return self._runs.get(run_id)
        return None
