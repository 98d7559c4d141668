"""Do one job. The local runner and the Celery task both come through here."""

import logging
from collections.abc import Callable, Mapping

from quantbench.errors import Crashed, QuantbenchError, TimedOut
from quantbench.planning.dag import Concluded, Job, Outcome, tuning_slice
from quantbench.planning.request import RunRequest
from quantbench.schema.kernel_tuning import TuningHistory
from quantbench_workers.devices.lock import device_lock
from quantbench_workers.process.child import Child
from quantbench_workers.workspace import Workspace

log = logging.getLogger(__name__)


def execute(
    job: Job,
    request: RunRequest,
    outcomes: Mapping[str, Outcome],
    workspace: Workspace,
    on_tick: Callable[[], None] = lambda: None,
    on_output: Callable[[str], None] = lambda _: None,
    history: TuningHistory | None = None,
) -> Outcome:
    """Run the job in a child process, given the outcomes of those that have ended, by key.

    A failure or a crash becomes the outcome. Any other exception from `on_tick`, which runs five
    times a second, ends the child and is passed on.
    """

    def tick() -> None:
        on_output(child.new_output())
        on_tick()

    with Child(on_tick=tick) as child:
        try:
            outcome = child.call(_perform, job, request, dict(outcomes), workspace, history)
        except QuantbenchError as error:
            log.debug("%s failed", job.title, exc_info=error)
            on_output("".join(getattr(error, "__notes__", [])))  # the trace of an unforeseen one
            may_pass_next_time = isinstance(error, Crashed) and not isinstance(error, TimedOut)
            outcome = Outcome(failure=str(error), crashed=may_pass_next_time)
        on_output(child.new_output())
    return outcome


def _perform(
    job: Job,
    request: RunRequest,
    outcomes: dict[str, Outcome],
    workspace: Workspace,
    history: TuningHistory | None,
) -> Outcome:
    # Imported here, so that each child loads only what its job needs.
    if (own := request.spec.task.custom_metric) and job.kind != "conclude":
        from quantbench_workers.metrics.counted.custom import installed_metric

        installed_metric(own)  # before any long work
    match job.kind:
        case "build":
            from quantbench_workers.compress.build import build_variant

            return Outcome(output=build_variant(job.subject, request, workspace))
        case "survey":
            from quantbench_workers.kernel_tuning.extract import extract_tasks

            survey = extract_tasks(job.subject, request, outcomes, workspace)
            first = [tuning_slice(job.subject, survey, 1)] if request.spec.tune else []
            return Outcome(output=survey, adds=tuple(first))
        case "tune":
            from quantbench_workers.kernel_tuning.slice import tune_slice

            return Outcome(output=tune_slice(job, request, outcomes, workspace, history))
        case "measure":
            from quantbench_workers.measure.job import measure_target

            measured = measure_target(job.subject, request, outcomes, workspace, history)
            return Outcome(output=measured)
        case "conclude":
            from quantbench.analysis.conclude import conclude

            with device_lock(workspace.lock_dir, exclusive=False):
                return Outcome(output=Concluded(result=conclude(request, outcomes)))
