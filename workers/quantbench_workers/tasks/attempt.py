"""One attempt at one job: claim it, keep its lease alive, and record how it ended."""

import logging
import time
from collections.abc import Callable

from sqlalchemy.exc import OperationalError

from quantbench.errors import QuantbenchError
from quantbench.installation import Installation
from quantbench.jobs.dispatch import send_due_jobs
from quantbench.jobs.graph import Outcome, Progress
from quantbench.jobs.leases import Lease, Leases
from quantbench_workers import progress
from quantbench_workers.execute import execute
from quantbench_workers.workspace import open_workspace

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_HEARTBEATS = 0.75  # also how stale progress can be, and how late a cancel


class _Abandoned(Exception):
    """The job was cancelled or given to another worker, or this worker is stopping."""


def attempt_job(
    installation: Installation, job_id: int, worker: str, is_stopping: Callable[[], bool]
) -> None:
    """Safe to call twice for one job: only a queued job can be claimed."""
    leases = installation.leases
    lease = leases.claim(job_id, worker)
    if lease is None:
        return
    started = time.monotonic()
    try:
        outcome = _work(installation, lease, _Heartbeat(leases, lease, is_stopping))
    except _Abandoned:
        leases.hand_back(lease)  # does nothing if the job is no longer ours
        ending = "Stopped."
    else:
        recorded = leases.finish(lease, outcome)
        ending = (outcome.failure or "Done.") if recorded else "Too late to count."
    seconds = time.monotonic() - started
    log.info("Run %d, %s (%.1f s): %s", lease.run_id, lease.job.title, seconds, ending)
    send_due_jobs(installation.database, installation.broker)


def _work(installation: Installation, lease: Lease, heartbeat: "_Heartbeat") -> Outcome:
    try:
        with (
            open_workspace(installation.settings, installation.store) as workspace,
            progress.listening(heartbeat.note),
        ):
            return execute(lease.job, lease.request, lease.outcomes, workspace, heartbeat.tick)
    except (QuantbenchError, OSError) as error:
        return Outcome(failure=f"The worker could not start it: {error}")


class _Heartbeat:
    def __init__(self, leases: Leases, lease: Lease, is_stopping: Callable[[], bool]) -> None:
        self._leases = leases
        self._lease = lease
        self._is_stopping = is_stopping
        self._progress: Progress | None = None
        self._due = time.monotonic() + _SECONDS_BETWEEN_HEARTBEATS

    def note(self, latest: Progress) -> None:
        self._progress = latest

    def tick(self) -> None:
        if self._is_stopping():
            raise _Abandoned
        if time.monotonic() < self._due:
            return
        try:
            if not self._leases.renew(self._lease, self._progress):
                raise _Abandoned
        except OperationalError as error:
            # Working on is safe: if the lease runs out meanwhile, the outcome is refused.
            log.warning("A heartbeat did not reach the database: %s", error.orig)
        self._due = time.monotonic() + _SECONDS_BETWEEN_HEARTBEATS
