"""A Celery worker that does one job at a time."""

import logging
import os
import signal
import socket

from celery.exceptions import WorkerShutdown

from quantbench.errors import QuantbenchError
from quantbench.schema.options.targets import DeviceKind
from quantbench.server.db.engine import DATABASE_AWAY, gist_of
from quantbench.server.installation import Installation
from quantbench.server.queue.broker import TASK_NAME
from quantbench_workers.tasks.attempt import attempt_job
from quantbench_workers.tasks.presence import listed

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, installation: Installation, device: str, kind: DeviceKind) -> None:
        self._installation = installation
        self._device, self._kind = device, kind
        self._name = f"{socket.gethostname()}:{os.getpid()}"
        self._offers: list[str] = []
        self._busy = False
        self._stopping = False

    def work(self) -> None:
        """Take jobs until SIGTERM or Ctrl-C. Either ends the current job and hands it back."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._stop)
        celery = self._installation.broker.celery
        celery.set_current()  # where the pool looks up a message's task

        def job(job_id: int) -> None:
            self._on_message()

        celery.task(job, name=TASK_NAME, shared=False)
        with listed(self._installation.database, self._name, self._device, self._kind) as offers:
            self._offers = offers
            self._installation.broker.listen_for(offers)
            # The controller, since Celery's own program takes over logging and signals. The solo
            # pool, since the others reserve a job that then waits while another worker is idle.
            controller = celery.WorkController(
                pool="solo",
                concurrency=1,
                without_gossip=True,
                without_mingle=True,
                without_heartbeat=True,
            )
            log.info("Worker %s is ready for jobs on %s.", self._name, self._device)
            controller.start()
        if not self._stopping:
            raise QuantbenchError("The worker stopped by itself.", "The lines above say why.")

    def _on_message(self) -> None:
        """Whichever job it names, do all that there are, each in its turn."""
        self._busy, leases = True, self._installation.leases
        try:
            while not self._stopping and (lease := leases.claim_next(self._name, self._offers)):
                attempt_job(self._installation, lease, lambda: self._stopping)
        except DATABASE_AWAY as error:
            log.warning("Jobs wait for the database: %s", gist_of(error))
        finally:
            self._busy = False
        if self._stopping:
            raise WorkerShutdown(0)

    def _stop(self, *_: object) -> None:
        repeated, self._stopping = self._stopping, True
        if not self._busy and not repeated:  # a busy worker leaves once its job is handed back
            raise WorkerShutdown(0)
