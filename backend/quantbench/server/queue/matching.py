"""Which workers can do a job: what it waits for, and when it is no use waiting."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from sqlalchemy import select
from sqlalchemy.orm import Session

from quantbench.protocol.resources import RuntimeReport
from quantbench.schema.options.targets import need_of, need_of_machine
from quantbench.server.db.engine import clock
from quantbench.server.db.tables import WorkerRow

OFFLINE_AFTER = timedelta(seconds=20)


def offers_of(device: str, runtimes: Mapping[str, RuntimeReport]) -> list[str]:
    """The needs that a worker meets. Its `device` may be several, with commas between them."""
    available = {runtime: report for runtime, report in runtimes.items() if report.available}
    return [
        *(need_of(x, devices) for x in available for devices in range(1, device.count(",") + 2)),
        *(need_of_machine(x, report.machine) for x, report in available.items() if report.machine),
    ]


@dataclass(frozen=True)
class KnownWorkers:
    """All the workers that were heard from lately, at one moment."""

    workers: tuple[WorkerRow, ...]
    now: datetime

    @classmethod
    def read(cls, session: Session) -> Self:
        return cls(tuple(session.scalars(select(WorkerRow))), clock(session))

    def is_online(self, worker: WorkerRow) -> bool:
        return worker.state != "left" and self.now - worker.heartbeat_at < OFFLINE_AFTER

    def online_with(self, need: str | None) -> set[str]:
        return {x.name for x in self._able(need) if x.state == "ready" and self.is_online(x)}

    def awaited(self, need: str | None) -> str:
        """What a queued job waits for, in words."""
        able, which = self._able(need), f" with {need}" if need else ""
        if any(map(self.is_online, able)):
            return f"a free worker{which}"
        if need and able:
            return f"a worker{which}: {able[-1].name} is away"
        return f"a worker{which}"

    def why_give_up(self, need: str, since: datetime, patience: timedelta) -> str | None:
        able = self._able(need)
        is_starting = (x.state == "starting" and self.is_online(x) for x in self.workers)
        if any(map(self.is_online, able)) or any(is_starting):
            return None
        if not able and (probed := [each for each in self.workers if each.runtimes]):
            reports = (each.runtimes.get(need) for each in reversed(probed))
            reasons = dict.fromkeys(each.reason for each in reports if each and each.reason)
            return " ".join([f"No known worker has {need}.", *list(reasons)[:2]])
        if self.now - max([since, *(each.heartbeat_at for each in able)]) > patience:
            return f"No worker with {need} came within {patience / timedelta(hours=1):g} hours."
        return None

    def _able(self, need: str | None) -> list[WorkerRow]:
        return [x for x in self.workers if not need or need in offers_of(x.device, x.runtimes)]
