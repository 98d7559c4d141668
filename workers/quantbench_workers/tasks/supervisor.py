"""Watch over a job while it runs: renew its lease, keep its log, and hold it to its limits."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from datetime import UTC, datetime
from threading import Thread

from quantbench.errors import QuantbenchError, Unreachable
from quantbench.protocol.progress import Progress
from quantbench.schema.kernel_tuning import KernelTrial
from quantbench.server.db.engine import DATABASE_AWAY, gist_of
from quantbench.server.queue.leases import Lease, Leases
from quantbench.server.queue.lifecycle import log_line
from quantbench.settings import Settings
from quantbench_workers.jobs.limits import JobLimits

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_HEARTBEATS = 0.75  # also how stale progress can be, and how late a cancel
_TICK_SECONDS = 0.2
_SECONDS_BETWEEN_TRIES = 2
_LONGEST_OUTAGE_SECONDS = 900
_MOST_LOGGED = 2**18  # characters, of one attempt


class Abandoned(Exception):
    """The job was cancelled or given to another worker, or this worker is stopping."""


class Supervisor:
    def __init__(
        self, leases: Leases, lease: Lease, settings: Settings, is_stopping: Callable[[], bool]
    ) -> None:
        self._leases, self._lease, self._is_stopping = leases, lease, is_stopping
        self.limits = JobLimits(settings)
        self._progress: Progress | None = None
        self._started = time.monotonic()
        self._due = self._started + _SECONDS_BETWEEN_HEARTBEATS
        self._renew_every = settings.lease_seconds / 4
        self._renewed = self._started
        self._sent: Progress | None = None
        self._room = _MOST_LOGGED
        self.unsent_log = ""
        self.unsent_trials: list[KernelTrial] = []

    def note(self, latest: Progress) -> None:
        if not self._progress or latest.stage != self._progress.stage:
            self.write(latest.stage)
        self.unsent_trials += latest.trials
        self._progress = latest.model_copy(update={"trials": ()})

    def write(self, text: str) -> None:
        if text.strip() and self._room > 0:
            line = log_line(text.strip(), datetime.now(UTC))
            self._room -= len(line)
            self.unsent_log += line + ("The rest is left out.\n" if self._room <= 0 else "")

    def tick(self) -> None:
        """Call it several times a second. It raises if the job must end."""
        if self._is_stopping():
            raise Abandoned
        self.limits.check()
        if time.monotonic() >= self._due:
            self._renew()
            self._due = time.monotonic() + _SECONDS_BETWEEN_HEARTBEATS

    def patiently(self, stage: str, transfer: Callable[[], None]) -> None:
        """Keep the lease alive meanwhile, and try again while the store or database is away."""
        failing_since = None
        while True:
            self.note(Progress(stage=stage))
            try:
                return self._beside(transfer)
            except (Unreachable, *DATABASE_AWAY) as error:
                why = error.cause if isinstance(error, Unreachable) else gist_of(error)
                failing_since = failing_since or time.monotonic()
                if time.monotonic() - failing_since > _LONGEST_OUTAGE_SECONDS:
                    minutes = _LONGEST_OUTAGE_SECONDS // 60
                    raise QuantbenchError(
                        f"It gave up after {minutes} minutes. {why}",
                        "Retry it once that is fixed.",
                    ) from error
                stage = f"Waiting to try again. {why}"
            self.note(Progress(stage=stage))
            self._beside(lambda: time.sleep(_SECONDS_BETWEEN_TRIES))

    def _beside(self, work: Callable[[], None]) -> None:
        done: Future[None] = Future()

        def do() -> None:
            try:
                work()
                done.set_result(None)
            except Exception as error:
                done.set_exception(error)

        Thread(target=do, daemon=True).start()  # so that an abandoned one holds up no exit
        while not wait([done], _TICK_SECONDS).done:
            self.tick()
        done.result()

    def _renew(self) -> None:
        now, progress = time.monotonic(), self._progress
        try:
            unsent = self.unsent_log, self.unsent_trials
            if any(unsent) or progress != self._sent or now > self._renewed + self._renew_every:
                is_ours = self._leases.renew(self._lease, progress, *unsent)
                self._renewed, self._sent = now, progress
                self.unsent_log, self.unsent_trials = "", []
            else:
                is_ours = self._leases.is_held(self._lease)
        except DATABASE_AWAY as error:
            # Working on is safe: if the lease runs out meanwhile, the outcome is refused.
            log.warning("A heartbeat did not reach the database: %s", gist_of(error))
            return
        if not is_ours:
            raise Abandoned
