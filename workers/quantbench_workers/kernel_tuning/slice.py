"""A slice of tuning: one worker's trials for a while, on all of its cores."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from random import Random

import psutil

from quantbench.errors import Unsupported
from quantbench.planning.dag import Job, Outcome, Progress
from quantbench.planning.request import RunRequest
from quantbench.schema.kernel_tuning import Activity, Briefing, Survey
from quantbench_workers.devices.cpu import usable_cores, usable_memory_bytes
from quantbench_workers.kernel_tuning.scheduler import Board
from quantbench_workers.kernel_tuning.search import Search
from quantbench_workers.kernel_tuning.trials import Trials
from quantbench_workers.kernel_tuning.tuner_process import Lane, tuning_venue
from quantbench_workers.process import progress
from quantbench_workers.workspace import Workspace

_SECONDS_BETWEEN_REPORTS = 0.5
_BYTES_A_LANE = 10**9


def tune_slice(
    job: Job,
    request: RunRequest,
    outcomes: Mapping[str, Outcome],
    workspace: Workspace,
    briefing: Briefing | None,
) -> Activity:
    """Trials leave with its progress reports, so that a slice that dies loses none."""
    survey, settings, assignment = outcomes[job.after[0]].output, request.spec.tune, job.assignment
    if not (isinstance(survey, Survey) and settings and assignment and briefing):
        raise Unsupported("There is nothing to tune: its tasks were not found.")
    venue, found = tuning_venue(job.subject, request, workspace)
    if found.machine != survey.machine:
        raise Unsupported(f"It was planned for {survey.machine}, and this is {found.machine}.")
    kernels = workspace.new_folder()
    for task, digest in survey.kernels.files.items():
        (kernels / task).symlink_to(workspace.store.path(digest).absolute())
    count = max(min(usable_cores(), usable_memory_bytes() // _BYTES_A_LANE, assignment.trials), 1)
    board = Board(survey, briefing, assignment, settings.patience, count)
    known = (*briefing.earlier, *briefing.own)
    search = Search(known, assignment.buckets, learns=settings.search == "evolutionary")

    def work(number: int) -> None:
        rng = Random(f"{request.spec.seed} {job.number} {number} {len(known)}")
        with Lane(job.subject, venue, survey.threads, kernels, workspace.lock_dir) as lane:
            Trials(lane, board, search, rng).run()

    done = 0
    with ThreadPoolExecutor(count) as threads:
        lanes = [threads.submit(work, number) for number in range(count)]
        while True:
            ended, working = wait(lanes, _SECONDS_BETWEEN_REPORTS)
            if any(each.exception() for each in ended):
                board.stop()
            activity, trials = board.news(_processor_seconds() / usable_cores())
            done += len(trials)
            progress.send(Progress(stage="Tuning", done=done, activity=activity, trials=trials))
            if not working:
                break
    for lane in lanes:
        lane.result()
    return activity


def _processor_seconds() -> float:
    """Of this process and its lanes, those that have ended too."""
    own = psutil.Process()
    total = sum(own.cpu_times()[:4])
    for lane in own.children():
        with suppress(psutil.Error):
            total += sum(lane.cpu_times()[:2])
    return total
