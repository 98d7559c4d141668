"""Start the run that repeats a suspect one, with the last good files timed beside the new."""

from collections.abc import Iterator

from sqlalchemy import select
from sqlalchemy.orm import Session

from quantbench.analysis.regressions.judge import Judge, confirming_timing
from quantbench.analysis.regressions.series import Snapshot
from quantbench.analysis.regressions.terms import Suspicion
from quantbench.planning.request import Controls, EarlierFile
from quantbench.schema.evidence import Measured
from quantbench.schema.options.tags import Tags
from quantbench.server.db.tables import JobRow, RunRow
from quantbench.server.queue.starting import add_run

CONFIRMS = "confirms run"  # the name of its label


def start_confirming(session: Session, run: RunRow, judge: Judge) -> int:
    slower = (each for each in judge.suspicions if each.quantity == "latency")
    files = (next(_last_good_files(session, each, judge.now), None) for each in slower)
    spec = run.request.spec.with_records_only()  # or it would time other kernels
    timing = confirming_timing(spec.timing, len(judge.confirming))
    changes = {
        "spec": spec.model_copy(update={"timing": timing}),
        "controls": Controls(earlier=tuple(filter(None, files))),
        "tags": Tags(labels={CONFIRMS: str(run.id)}),
    }
    copied = ("model_id", "data_id", "calibration_id", "owner", "schedule_id")
    row = RunRow(
        request=run.request.model_copy(update=changes), **{x: getattr(run, x) for x in copied}
    )
    return add_run(session, row).id


def _last_good_files(
    session: Session, suspicion: Suspicion, now: Snapshot
) -> Iterator[EarlierFile]:
    """From any good run that timed it and has not been deleted, since only those keep it stored."""
    key = suspicion.key
    if (then := suspicion.last_good.series[key]).file == now.series[key].file:
        return
    for run in (each for each in reversed(suspicion.good) if each.series[key].file == then.file):
        its_job = select(JobRow.outcome).filter_by(run_id=run.run_id, key=f"measure:{then.target}")
        outcome = session.scalar(its_job)
        if not (outcome and isinstance(outcome.output, Measured)):
            continue
        if seen := outcome.output.variants.get(then.variant):
            for each in (seen.file, seen.fixed_batch.copy_file if seen.fixed_batch else None):
                if each and each.files[each.entry] == then.file:
                    yield EarlierFile(
                        target=then.target, variant=then.variant, point=then.point, manifest=each
                    )
