"""What Prometheus and the log are told: the fleet's state, and how requests went."""

import logging
import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram, Metric, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from quantbench.protocol.resources import ENDED
from quantbench.server.db.engine import Database
from quantbench.server.db.tables import JobRow, RunRow
from quantbench.server.queue.matching import KnownWorkers

log = logging.getLogger("quantbench.requests")

_METHODS = ("GET", "POST", "PATCH", "DELETE")


def new_registry(database: Database) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_FleetGauges(database))
    return registry


class _FleetGauges(Collector):
    """Read from the database at each scrape, so that every server tells the same."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[Metric]:
        with self._database.reading() as session:
            fleet, is_queued = KnownWorkers.read(session), JobRow.status == "queued"
            by_status = select(RunRow.status, func.count()).group_by(RunRow.status)
            runs = dict.fromkeys(("queued", "running", *ENDED), 0)
            runs.update((status, count) for status, count in session.execute(by_status))
            jobs = {
                each: session.scalar(select(func.count()).where(JobRow.status == each)) or 0
                for each in ("waiting", "queued", "running", "failed")
            }
            oldest = session.scalar(select(func.min(JobRow.send_at)).where(is_queued)) or fleet.now
        present = [fleet.is_online(each) for each in fleet.workers if each.state != "left"]
        workers = {"online": sum(present), "offline": present.count(False)}
        for name, counts in (("runs", runs), ("jobs", jobs), ("workers", workers)):
            gauge = GaugeMetricFamily(f"quantbench_{name}", f"The {name}.", labels=["status"])
            for status, count in counts.items():
                gauge.add_metric([status], count)
            yield gauge
        waited = (fleet.now - oldest).total_seconds()
        yield GaugeMetricFamily("quantbench_queue_wait_seconds", "Of the oldest job.", waited)


class Recorder:
    """Middleware. It goes by a request's route and not its path, of which there is no end."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        labels = ["method", "route", "status"]
        self._seconds = Histogram(
            "quantbench_request_seconds", "Until the answer began.", labels, registry=registry
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        async def send_and_record(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._record(scope, message["status"], time.perf_counter() - started)
            await send(message)

        await self._app(scope, receive, send_and_record)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        method = scope["method"] if scope["method"] in _METHODS else "other"
        route = getattr(scope.get("route"), "name", None) or "other"
        self._seconds.labels(method, route, status).observe(seconds)
        user = getattr(scope.get("state", {}).get("caller"), "name", None)
        facts = {"method": method, "path": scope["path"], "status": status, "user": user}
        log.debug("request", extra=facts | {"seconds": round(seconds, 4)})
