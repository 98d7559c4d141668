"""A slice of tuning: one worker's trials for a while, on all of its cores."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from random import Random

import psutil

from quantbench.errors import Unsupported
from quantbench.planning.dag import Job, Outcome
from quantbench.planning.request import RunRequest
from quantbench.protocol.progress import Progress
from quantbench.schema.kernel_tuning import Activity, ExtractedTasks, TuningHistory
from quantbench_workers.devices.cpu import usable_cores, usable_memory_bytes
from quantbench_workers.devices.discovery import Card, gauges_of
from quantbench_workers.kernel_tuning.scheduler import TaskScheduler
from quantbench_workers.kernel_tuning.search import Search
from quantbench_workers.kernel_tuning.trials import Trials
from quantbench_workers.kernel_tuning.tuner_process import TunerProcess, tuning_context
from quantbench_workers.process import progress
from quantbench_workers.workspace import Workspace

_SECONDS_BETWEEN_REPORTS = 0.5
_BYTES_A_TUNER = 10**9  # on the host, and again on a card, where each has a context of its own


def tune_slice(
    job: Job,
    request: RunRequest,
    outcomes: Mapping[str, Outcome],
    workspace: Workspace,
    history: TuningHistory | None,
) -> Activity:
    """Trials leave with its progress reports, so that a slice that dies loses none."""
    survey, settings, assignment = outcomes[job.after[0]].output, request.spec.tune, job.assignment
    if not (isinstance(survey, ExtractedTasks) and settings and assignment and history):
        raise Unsupported("There is nothing to tune: its tasks were not found.")
    context, found = tuning_context(job.subject, request, workspace)
    if found.machine != survey.machine:
        raise Unsupported(f"It was planned for {survey.machine}, and this is {found.machine}.")
    kernels = workspace.new_folder()
    for task, digest in survey.kernels.files.items():
        (kernels / task).symlink_to(workspace.store.path(digest).absolute())
    count = max(min(_room_for_tuners(context.cards), assignment.trials), 1)
    scheduler = TaskScheduler(survey, history, assignment, settings.patience, count)
    known = (*history.earlier, *history.own)
    search = Search(known, assignment.buckets, learns=settings.search == "evolutionary")

    def work(number: int) -> None:
        rng = Random(f"{request.spec.seed} {job.number} {number} {len(known)}")
        with TunerProcess(
            job.subject, context, survey.threads, kernels, workspace.lock_dir
        ) as tuner:
            Trials(tuner, scheduler, search, rng).run()

    done = 0
    with ThreadPoolExecutor(count) as threads:
        tuners = [threads.submit(work, number) for number in range(count)]
        while True:
            ended, working = wait(tuners, _SECONDS_BETWEEN_REPORTS)
            if any(each.exception() for each in ended):
                scheduler.stop()
            activity, trials = scheduler.news(_processor_seconds() / usable_cores())
            done += len(trials)
            progress.send(Progress(stage="Tuning", done=done, activity=activity, trials=trials))
            if not working:
                break
    for tuner in tuners:
        tuner.result()
    return activity


def _room_for_tuners(cards: Sequence[Card]) -> int:
    """A tuner that ran out of memory would blame its candidate."""
    sizes = [usable_memory_bytes()]
    for card in cards:
        if card.memory_bytes:
            sizes.append(card.memory_bytes - (gauges_of(card).memory_used_bytes or 0))
    return min(usable_cores(), min(sizes) // _BYTES_A_TUNER)


def _processor_seconds() -> float:
    """Of this process and its lanes, those that have ended too."""
    own = psutil.Process()
    total = sum(own.cpu_times()[:4])
    for tuner in own.children():
        with suppress(psutil.Error):
            total += sum(tuner.cpu_times()[:2])
    return total
