"""The service's side of tuning: store each trial, and hand out slices while there is budget.

A run has at most one slice queued. Whoever takes it queues the next, so every idle worker of that
kind of machine joins in. One that comes late gets its share when the next slice ends.
"""

from collections import Counter
from collections.abc import Sequence
from typing import TypeVarTuple

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from quantbench.planning.dag import Job, tuning_slice
from quantbench.planning.tuning_budget import Slice, TuningBudget
from quantbench.schema.kernel_tuning import Activity, ExtractedTasks, KernelTrial, TuningHistory
from quantbench.server.db.engine import clock, lock_name
from quantbench.server.db.tables import JobRow, RunRow, TrialRow
from quantbench.server.queue.matching import KnownWorkers

Columns = TypeVarTuple("Columns")


def budgets_of(session: Session, run: RunRow) -> list[TuningBudget]:
    surveyed = (row.job.subject for row in run.jobs if row.job.kind == "survey")
    return [each for runtime in surveyed if (each := budget_of(session, run, runtime))]


def budget_of(session: Session, run: RunRow, runtime: str) -> TuningBudget | None:
    """None until its tasks are known."""
    if (survey := _survey_of(run, runtime)) is None:
        return None
    columns = TrialRow.task, TrialRow.ms, TrialRow.run_id, TrialRow.job_id, TrialRow.attempt
    tried = session.execute(_of_its_tasks(select(*columns), survey)).all()
    own = [each for each in tried if each.run_id == run.id]
    by_attempt = Counter((each.job_id, each.attempt) for each in own)
    slices = [
        Slice(
            worker=row.worker,
            assignment=row.job.assignment,
            activity=_activity_of(row),
            trials=by_attempt[row.id, row.attempt],
            started_at=row.started_at,
            ended_at=row.ended_at,
            failed=row.status == "failed",
        )
        for row in _slices(run, runtime)
        if row.job.assignment and row.worker and row.started_at
    ]
    earlier = [each for each in tried if each.run_id != run.id]
    return TuningBudget(
        runtime, run.request.spec.tune, survey, earlier, own, slices, clock(session)
    )


def assign(session: Session, row: JobRow) -> bool:
    """Give a queued slice its share, as it is being claimed. False if there is none."""
    budget = budget_of(session, row.run, row.job.subject)
    assignment = budget and budget.next_assignment(_workers_for(session, row))
    row.job = row.job.model_copy(update={"assignment": assignment})
    return assignment is not None


def following_slice(session: Session, row: JobRow) -> list[Job]:
    """The slice to queue, if any, now that this one has started or ended."""
    slices = _slices(row.run, row.job.subject)
    if any(each.status in ("waiting", "queued") for each in slices):
        return []
    budget = budget_of(session, row.run, row.job.subject)
    if budget is None or budget.next_assignment(_workers_for(session, row)) is None:
        return []
    return [tuning_slice(budget.runtime, budget.survey, len(slices) + 1)]


def tuning_history(session: Session, run: RunRow, runtime: str) -> TuningHistory | None:
    if (budget := budget_of(session, run, runtime)) is None:
        return None
    query = _of_its_tasks(select(TrialRow.run_id, TrialRow.trial), budget.survey)
    rows = session.execute(query).all()
    return TuningHistory(
        status=budget.status(),
        earlier=tuple(trial for run_id, trial in rows if run_id != run.id),
        own=tuple(trial for run_id, trial in rows if run_id == run.id),
        exhausted=tuple(budget.exhausted),
    )


def keep_trials(session: Session, row: JobRow, trials: Sequence[KernelTrial]) -> None:
    """One that is there already is dropped: it was sent twice, or another run tried it too."""
    if not trials or (survey := _survey_of(row.run, row.job.subject)) is None:
        return
    lock_name(session.connection(), TrialRow.__tablename__)
    same_key = select(TrialRow.key).where(TrialRow.key.in_([each.key for each in trials]))
    known = set(session.scalars(same_key.where(TrialRow.target == survey.target)))
    whose = {"run_id": row.run_id, "job_id": row.id, "attempt": row.attempt}
    session.add_all(
        TrialRow(target=survey.target, task=each.task, key=key, ms=each.ms, trial=each, **whose)
        for key, each in {trial.key: trial for trial in trials}.items()
        if key not in known
    )


def _of_its_tasks(query: Select[*Columns], survey: ExtractedTasks) -> Select[*Columns]:
    tasks = TrialRow.task.in_([task.key for task in survey.tasks])
    return query.where(TrialRow.target == survey.target, tasks).order_by(TrialRow.id)


def _survey_of(run: RunRow, runtime: str) -> ExtractedTasks | None:
    key = Job(kind="survey", subject=runtime).key
    outcome = next((row.outcome for row in run.jobs if row.key == key), None)
    return outcome.output if outcome and isinstance(outcome.output, ExtractedTasks) else None


def _slices(run: RunRow, runtime: str) -> list[JobRow]:
    return [row for row in run.jobs if (row.job.kind, row.job.subject) == ("tune", runtime)]


def _activity_of(row: JobRow) -> Activity:
    if row.status == "succeeded" and row.outcome and isinstance(row.outcome.output, Activity):
        return row.outcome.output
    return (row.progress and row.progress.activity) or Activity()


def _workers_for(session: Session, row: JobRow) -> int:
    return max(len(KnownWorkers.read(session).online_with(row.need)), 1)
