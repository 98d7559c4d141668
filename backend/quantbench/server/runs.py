"""Runs: start, follow, change and delete them, and give their results."""

from collections import defaultdict
from collections.abc import Collection, Hashable
from functools import cache
from pathlib import Path

from sqlalchemy import Text, cast, delete, select
from sqlalchemy.orm import Session, object_session

from quantbench.analysis.conclude import conclude
from quantbench.errors import Conflict, NotFound, suggest
from quantbench.planning.dag import KINDS, Outcome
from quantbench.protocol.resources import (
    ANYONE_HERE,
    ENDED,
    Caller,
    Estimate,
    Page,
    Run,
    RunJob,
    RunQuery,
    RunSummary,
)
from quantbench.schema.evidence import Measured
from quantbench.schema.kernel_tuning import records_file
from quantbench.schema.options.tags import Annotations, Tags, keywords_of
from quantbench.schema.result import Result
from quantbench.schema.spec import Spec
from quantbench.server.db.engine import clock
from quantbench.server.db.queries import find, hashed_key, made_with, page, seconds_worked
from quantbench.server.db.search import matching_runs, sorted_by_key
from quantbench.server.db.tables import (
    JobRow,
    RunRow,
)
from quantbench.server.installation import Installation
from quantbench.server.monitoring.review import review_again
from quantbench.server.queue import lifecycle
from quantbench.server.queue.dispatch import announce_if_possible
from quantbench.server.queue.estimate import estimate
from quantbench.server.queue.matching import KnownWorkers
from quantbench.server.queue.starting import add_run, checked_request
from quantbench.server.queue.tuning_trials import budgets_of, tuning_history


class Runs:
    def __init__(self, installation: Installation) -> None:
        self._database, self._broker = installation.database, installation.broker
        self._artifacts = installation.artifacts

    def start(
        self,
        spec: Spec,
        model_id: int,
        data_id: int | None = None,
        calibration_id: int | None = None,
        *,
        owner: str | None = None,
        idempotency_key: str | None = None,
        tags: Tags | None = None,
    ) -> Run:
        """With a key that this owner has used before, it gives that run and starts none."""
        key = hashed_key(owner, idempotency_key)
        with self._database.writing() as session:
            if earlier := made_with(session, RunRow, key):
                asked = (
                    earlier.request.spec,
                    earlier.model_id,
                    earlier.data_id,
                    earlier.calibration_id,
                )
                again = earlier.request.model_copy(update={"spec": spec}).with_defaults()
                if asked != (again.spec, model_id, data_id, calibration_id):
                    raise Conflict(
                        f"That idempotency key started run {earlier.id}, with other settings.",
                        "Use a new key for each new run.",
                    )
                return _as_run(earlier)
            request = checked_request(session, spec, model_id, data_id, calibration_id)
            row = RunRow(
                request=request.model_copy(update={"tags": tags or Tags()}),
                model_id=model_id,
                data_id=data_id,
                calibration_id=calibration_id,
                owner=owner,
                idempotency_key=key,
            )
            run = _as_run(add_run(session, row))
        self._announce()
        return run

    def cancel(self, run_id: int, caller: Caller = ANYONE_HERE) -> Run:
        with self._database.writing() as session:
            row = _own_run(session, run_id, caller)
            lifecycle.cancel_run(row, clock(session))
            return _as_run(row)

    def retry(
        self, run_id: int, job_ids: Collection[int] = (), caller: Caller = ANYONE_HERE
    ) -> Run:
        with self._database.writing() as session:
            row = _own_run(session, run_id, caller)
            lifecycle.retry_run(row, job_ids, clock(session))
            review_again(session, row)
            run = _as_run(row)
        self._announce()
        return run

    def delete(self, run_id: int, caller: Caller = ANYONE_HERE) -> None:
        with self._database.writing() as session:
            if _own_run(session, run_id, caller).status not in ENDED:
                raise Conflict(f"Run {run_id} has not ended.", "Cancel it first.")
            session.execute(delete(RunRow).filter_by(id=run_id))  # and with it, its jobs

    def job_log(self, run_id: int, job_id: int) -> str:
        with self._database.reading() as session:
            for row in find(session, RunRow, run_id).jobs:
                if row.id == job_id:
                    return row.log
        raise NotFound(f"Run {run_id} has no job {job_id}.", "The run lists its jobs.")

    def get(self, run_id: int) -> Run:
        with self._database.reading() as session:
            return _as_run(find(session, RunRow, run_id))

    def fingerprints(self, run_ids: Collection[int]) -> dict[int, Hashable]:
        """Each changes with what `get` gives, and all cost one query.

        A run has none while a job of it is running, since it may then change at any time.
        """
        of_run = RunRow.status, RunRow.note, cast(RunRow.tags, Text), RunRow.owner
        query = select(JobRow.run_id, JobRow.status, JobRow.need, JobRow.attempt, *of_run)
        query = query.join(JobRow.run).where(JobRow.run_id.in_(run_ids)).order_by(JobRow.id)
        jobs, busy = defaultdict(list), set()
        with self._database.reading() as session:
            awaited = cache(KnownWorkers.read(session).awaited)
            for run_id, status, need, *rest in session.execute(query):
                jobs[run_id].append((status, status == "queued" and awaited(need), *rest))
                if status == "running":
                    busy.add(run_id)
        return {run_id: tuple(each) for run_id, each in jobs.items() if run_id not in busy}

    def spec_of(self, run_id: int) -> Spec:
        with self._database.reading() as session:
            return find(session, RunRow, run_id).request.spec

    def listed(self, wanted: RunQuery | None = None) -> Page[RunSummary]:
        with self._database.reading() as session:
            return _page_of_runs(session, wanted or RunQuery())

    def annotate(self, run_id: int, changes: Annotations, caller: Caller = ANYONE_HERE) -> Run:
        with self._database.writing() as session:
            row = _own_run(session, run_id, caller)
            tags = row.tags or Tags()
            if changes.labels is not None:
                row.tags = tags = Tags(commit=tags.commit, labels=changes.labels)
            if changes.note is not None:
                row.note = changes.note.strip()
            row.keywords = keywords_of(tags, row.note)
            return _as_run(row)

    def estimate(self, spec: Spec, model_bytes: int | None, model_name: str | None) -> Estimate:
        with self._database.reading() as session:
            return estimate(session, spec, model_bytes, model_name)

    def result(self, run_id: int) -> Result:
        """Raises Conflict unless the run `has_result`."""
        with self._database.reading() as session:
            row = find(session, RunRow, run_id)
            if row.result is None:
                raise _why_no_result(row)
            return _annotated(row.result, row)

    def result_so_far(self, run_id: int) -> Result:
        """Whatever has been built and measured. The targets still to come count as skipped."""
        with self._database.reading() as session:
            row = find(session, RunRow, run_id)
            if row.result is not None:
                return _annotated(row.result, row)
            request = row.request.model_copy(update={"tags": row.tags or Tags()})
            outcomes = {each.key: each.outcome for each in row.jobs if each.outcome}
            why = "The run ended before this." if row.status in ENDED else "It is still to come."
            missing = Outcome(output=Measured(unavailable=why))
            pending = {each.key: missing for each in row.jobs if each.job.kind == "measure"}
        return conclude(request, pending | outcomes)

    def result_file(self, run_id: int, file: str) -> Path:
        """Find a file by the name that the run's result gives it, such as variants/int8.onnx."""
        files = self.result(run_id).files
        if file not in files:
            raise NotFound(f"Run {run_id} has no file '{file}'.", suggest(file, files))
        return self._artifacts.path(files[file])

    def tuning_records(self, run_id: int) -> str:
        """All that there are for the run's tasks, however far it has come."""
        with self._database.reading() as session:
            run = find(session, RunRow, run_id)
            runtimes = run.request.spec.all_runtimes
            histories = [each for x in runtimes if (each := tuning_history(session, run, x))]
        if not histories:
            raise NotFound(
                f"Run {run_id} has no tuning records.", "A run with 'tune' in its spec makes them."
            )
        return records_file(histories)

    def _announce(self) -> None:
        announce_if_possible(self._database, self._broker)


def _own_run(session: Session, run_id: int, caller: Caller) -> RunRow:
    row = find(session, RunRow, run_id, lock=True)
    caller.require_to_own(row.owner, f"Run {run_id}")
    return row


def _annotated(result: Result, run: RunRow) -> Result:
    """With the labels and the note of today, which may have changed since the run ended."""
    return result.model_copy(update={**dict(run.tags or ()), "note": run.note or None})


def _why_no_result(run: RunRow) -> Conflict:
    if run.status == "cancelled":
        return Conflict(f"Run {run.id} was cancelled, so it has no result.", "Start it again.")
    if run.status == "failed":
        return Conflict(f"Run {run.id} failed, and has no result.", run.failure or "")
    return Conflict(f"Run {run.id} has no result yet.", "Ask again once it has ended.")


def _page_of_runs(session: Session, wanted: RunQuery) -> Page[RunSummary]:
    if wanted.sort in ("newest", "oldest"):
        query, cursor = matching_runs(wanted), wanted.cursor
    else:
        query, cursor = sorted_by_key(session, wanted), None
    is_rising = wanted.sort == "oldest"
    found = page(
        session, RunRow, query, _as_run_summary, cursor, wanted.limit, oldest_first=is_rising
    )
    worked = seconds_worked(session, [each.id for each in found.items if each.has_ended])
    items = (x.model_copy(update={"seconds_worked": worked.get(x.id)}) for x in found.items)
    return found.model_copy(update={"items": tuple(items)})


def _as_run(row: RunRow) -> Run:
    jobs = sorted(row.jobs, key=lambda each: KINDS.index(each.job.kind))  # added ones too
    session = object_session(row)
    fleet = (
        KnownWorkers.read(session) if session and any(x.status == "queued" for x in jobs) else None
    )
    worked = seconds_worked(session, [row.id]) if session and row.status in ENDED else {}
    return Run(
        **dict(_as_run_summary(row)) | {"seconds_worked": worked.get(row.id)},
        jobs=tuple(as_job(each, fleet) for each in jobs),
        tuning=tuple(each.status() for each in budgets_of(session, row)) if session else (),
    )


def _as_run_summary(row: RunRow) -> RunSummary:
    return RunSummary(
        id=row.id,
        status=row.status,
        failure=row.failure,
        model_id=row.model_id,
        model_name=row.model.name,
        model_version=row.model.version,
        data_id=row.data_id,
        calibration_id=row.calibration_id,
        created_at=row.created_at,
        started_at=row.started_at,
        ended_at=row.ended_at,
        has_result=row.has_result,
        recommendation=row.recommendation,
        owner=row.owner,
        schedule_id=row.schedule_id,
        note=row.note,
        speedup=row.speedup,
        failed_variants=row.failed_variants or (),
        **dict(row.tags or ()),
    )


def as_job(row: JobRow, fleet: KnownWorkers | None) -> RunJob:
    return RunJob(
        id=row.id,
        title=row.job.title,
        kind=row.job.kind,
        status=row.status,
        progress=row.progress if row.status == "running" else None,
        failure=row.failure,
        attempt=row.attempt,
        worker=row.worker,
        started_at=row.started_at,
        ended_at=row.ended_at,
        waits_for=fleet.awaited(row.need) if fleet and row.status == "queued" else None,
    )
