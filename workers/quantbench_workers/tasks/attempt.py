"""One attempt at one job: fetch its files, do it, store what it made, and record how it ended."""

import logging
import time
from collections.abc import Callable
from functools import partial

from quantbench.errors import QuantbenchError
from quantbench.planning.dag import Outcome
from quantbench.server.db.engine import DATABASE_AWAY, gist_of
from quantbench.server.installation import Installation
from quantbench.server.queue.dispatch import announce_if_possible, announce_new_jobs
from quantbench.server.queue.leases import Lease
from quantbench.server.store.references import digests_in
from quantbench.storage.disks import full_disk
from quantbench.storage.local import Store
from quantbench_workers.jobs.execute import execute
from quantbench_workers.process import progress
from quantbench_workers.tasks.supervisor import Abandoned, Supervisor
from quantbench_workers.workspace import open_workspace, scratch_folder

log = logging.getLogger(__name__)


def attempt_job(installation: Installation, lease: Lease, is_stopping: Callable[[], bool]) -> None:
    leases, started = installation.leases, time.monotonic()
    supervisor = Supervisor(leases, lease, installation.settings, is_stopping)
    if lease.job.kind == "tune":  # claiming it may have queued another
        announce_if_possible(installation.database, installation.broker)
    try:
        outcome = _work(installation, lease, supervisor)
        unsent = supervisor.unsent_log, supervisor.unsent_trials
        recorded = _record(partial(leases.finish, lease, outcome, *unsent), is_stopping)
        ending = (outcome.failure or "Done.") if recorded else "Too late to count."
    except Abandoned:
        # It does nothing if the job is no longer ours.
        leases.hand_back(lease, supervisor.unsent_log, supervisor.unsent_trials)
        ending = "Stopped."
    seconds = time.monotonic() - started
    facts = {"run_id": lease.run_id, "job_id": lease.job_id, "attempt": lease.attempt}
    log.info("Run %d, %s (%.1f s): %s", lease.run_id, lease.job.title, seconds, ending, extra=facts)
    announce_new_jobs(installation.database, installation.broker)


def _work(installation: Installation, lease: Lease, supervisor: Supervisor) -> Outcome:
    settings, artifacts, job = installation.settings, installation.artifacts, lease.job
    awaited = [lease.outcomes.get(key) for key in job.after]
    # Concluding opens no file, and its result names only those that are stored already.
    has_files = job.kind != "conclude"
    sources = awaited if job.kind == "tune" else [lease.request, *awaited]  # a slice needs no model
    needed = set(digests_in(sources if has_files else []))
    try:
        with (
            scratch_folder(settings) as root,
            open_workspace(settings, Store(root)) as workspace,
            progress.listening(supervisor.note),
        ):
            store = workspace.store
            supervisor.patiently("Fetching its files", partial(artifacts.lend, needed, store))
            supervisor.limits.scratch = workspace.scratch
            watching = supervisor.tick, supervisor.write
            outcome = execute(
                job, lease.request, lease.outcomes, workspace, *watching, history=lease.history
            )
            if has_files:
                supervisor.patiently("Checking its files", store.verify_all)
            if made := set(digests_in(outcome if has_files else [])) - needed:
                supervisor.patiently("Storing its files", partial(artifacts.collect, made, store))
            return outcome
    except QuantbenchError as error:
        return Outcome(failure=str(full_disk(error) or error))
    except OSError as error:
        return Outcome(failure=str(full_disk(error) or f"The worker failed: {error}."))


def _record(finish: Callable[[], bool], is_stopping: Callable[[], bool]) -> bool:
    """Hours of work may wait here for a database that is away. A second write does no harm."""
    while True:
        try:
            return finish()
        except DATABASE_AWAY as error:
            log.warning("An outcome waits for the database: %s", gist_of(error))
            if is_stopping():
                raise
            time.sleep(1)
