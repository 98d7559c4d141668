"""What the service can do. The API's routes and the pages are thin layers over this.

Every method blocks, returns plain values, and raises a QuantbenchError that says what is wrong.
"""

import hashlib
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from sqlalchemy import ColumnElement, delete, func, or_, select
from sqlalchemy.orm import Session

from quantbench.analysis.conclude import conclude
from quantbench.errors import Conflict, NotFound, suggest
from quantbench.planning.dag import Outcome
from quantbench.planning.request import RunRequest
from quantbench.protocol.inspection import Inspector
from quantbench.protocol.resources import (
    ANYONE_HERE,
    ENDED,
    PAGE_SIZE,
    Caller,
    Estimate,
    Page,
    Preview,
    QueuedJob,
    Run,
    RunQuery,
    RunSummary,
    StoredDataset,
    StoredModel,
    Worker,
)
from quantbench.schema.assets import TOKENIZER, Inspected, Manifest, ModelSummary, SummaryT
from quantbench.schema.evidence import Measured
from quantbench.schema.result import Result
from quantbench.schema.spec import Spec
from quantbench.schema.tags import Annotations, Tags, keywords_of
from quantbench.schema.tuning_export import records_file
from quantbench.server.artifacts import digests_in
from quantbench.server.db import queries
from quantbench.server.db.engine import clock, lock_name
from quantbench.server.db.queries import find
from quantbench.server.db.tables import DatasetRow, ModelRow, RunRow, ScheduleRow, UploadRow
from quantbench.server.installation import Installation
from quantbench.server.monitoring.alerts import Alerts
from quantbench.server.monitoring.destinations import Destinations
from quantbench.server.monitoring.schedules import Schedules, review_again
from quantbench.server.queue import lifecycle
from quantbench.server.queue.dispatch import announce_if_possible
from quantbench.server.queue.estimate import estimate
from quantbench.server.queue.starting import add_run, checked_request, stored_dataset, stored_model
from quantbench.server.queue.tuning_trials import briefing_for
from quantbench.storage.local import Store

UploadRowT = TypeVar("UploadRowT", bound=UploadRow)


@dataclass(frozen=True)
class Received:
    """A file that has arrived whole, is not yet checked, and will not be changed."""

    path: Path
    name: str
    filename: str
    digest: str | None = None  # if it was hashed on its way in
    owner: str | None = None


class Service:
    def __init__(self, installation: Installation, inspector: Inspector, scratch: Path) -> None:
        self.installation, self.settings = installation, installation.settings
        self.accounts = installation.accounts
        self._database = installation.database
        self._broker = installation.broker
        self._artifacts = installation.artifacts
        self._inspector = inspector
        self._scratch = scratch
        self.schedules = Schedules(installation, self._follow_hub)
        self.alerts = Alerts(installation.database)
        self.destinations = Destinations(installation.database, installation.settings)

    @contextmanager
    def temporary_folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            yield Path(folder)

    # Models and data sets

    def add_model(self, file: Received) -> StoredModel:
        manifest, summary = self._check_and_store(file, self._inspector.model)
        return self._add_model(manifest, summary, file.name, file.filename, file.owner)

    def add_hub_model(self, reference: str, name: str, owner: str | None = None) -> StoredModel:
        with self.temporary_folder() as scratch:
            inspected = self._inspector.hub_model(reference, scratch)
            manifest = inspected.stored(self._artifacts.keep)
        return self._add_model(manifest, inspected.summary, name, reference, owner)

    def add_dataset(self, file: Received) -> StoredDataset:
        manifest, summary = self._check_and_store(file, self._inspector.data)
        with self._database.writing() as session:
            row = DatasetRow(manifest=manifest, summary=summary, owner=file.owner)
            return queries.as_dataset(_add_version(session, row, file.name, file.filename))

    def preview(self, spec: Spec, model_id: int, data_id: int) -> Preview:
        with self._database.reading() as session:
            model, data = stored_model(session, model_id), stored_dataset(session, data_id)
        request = RunRequest(spec=spec, model=model, data=data)
        tokenizer = (digest for x, digest in model.manifest.companions.items() if x == TOKENIZER)
        with self.temporary_folder() as folder:
            self._artifacts.lend([*digests_in(data), *tokenizer], Store(folder))
            return self._inspector.preview(request, Store(folder))

    def model(self, model_id: int) -> StoredModel:
        with self._database.reading() as session:
            return queries.as_model(find(session, ModelRow, model_id))

    def dataset(self, dataset_id: int) -> StoredDataset:
        with self._database.reading() as session:
            return queries.as_dataset(find(session, DatasetRow, dataset_id))

    def models(
        self, cursor: int | None = None, limit: int = PAGE_SIZE, q: str = ""
    ) -> Page[StoredModel]:
        with self._database.reading() as session:
            return queries.models(session, cursor, limit, q)

    def datasets(
        self, cursor: int | None = None, limit: int = PAGE_SIZE, q: str = ""
    ) -> Page[StoredDataset]:
        with self._database.reading() as session:
            return queries.datasets(session, cursor, limit, q)

    def delete_model(self, model_id: int, caller: Caller = ANYONE_HERE) -> None:
        with self._database.writing() as session:
            row = find(session, ModelRow, model_id, lock=True)
            _delete_upload(session, row, RunRow.model_id == model_id, caller)

    def delete_dataset(self, dataset_id: int, caller: Caller = ANYONE_HERE) -> None:
        with self._database.writing() as session:
            row = find(session, DatasetRow, dataset_id, lock=True)
            uses = or_(RunRow.data_id == dataset_id, RunRow.calibration_id == dataset_id)
            feeds = or_(ScheduleRow.data_id == dataset_id, ScheduleRow.calibration_id == dataset_id)
            if schedule := session.scalar(select(ScheduleRow.name).where(feeds).limit(1)):
                raise Conflict(
                    f"The schedule '{schedule}' uses it.", "Change or delete that first."
                )
            _delete_upload(session, row, uses, caller)

    # Runs

    def start_run(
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
        key = (
            idempotency_key and hashlib.sha256(ascii((owner, idempotency_key)).encode()).hexdigest()
        )
        spec = spec.with_implied_variants()
        with self._database.writing() as session:
            if key and (earlier := _run_with_key(session, key)):
                asked = (
                    earlier.request.spec,
                    earlier.model_id,
                    earlier.data_id,
                    earlier.calibration_id,
                )
                if asked != (spec, model_id, data_id, calibration_id):
                    raise Conflict(
                        f"That idempotency key started run {earlier.id}, with other settings.",
                        "Use a new key for each new run.",
                    )
                return queries.as_run(earlier)
            request = checked_request(session, spec, model_id, data_id, calibration_id)
            row = RunRow(
                request=request.model_copy(update={"tags": tags or Tags()}),
                model_id=model_id,
                data_id=data_id,
                calibration_id=calibration_id,
                owner=owner,
                idempotency_key=key or None,
            )
            run = queries.as_run(add_run(session, row))
        self._announce()
        return run

    def cancel_run(self, run_id: int, caller: Caller = ANYONE_HERE) -> Run:
        with self._database.writing() as session:
            row = _own_run(session, run_id, caller)
            lifecycle.cancel_run(row, clock(session))
            return queries.as_run(row)

    def retry_run(
        self, run_id: int, job_ids: Collection[int] = (), caller: Caller = ANYONE_HERE
    ) -> Run:
        with self._database.writing() as session:
            row = _own_run(session, run_id, caller)
            lifecycle.retry_run(row, job_ids, clock(session))
            review_again(session, row)
            run = queries.as_run(row)
        self._announce()
        return run

    def delete_run(self, run_id: int, caller: Caller = ANYONE_HERE) -> None:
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

    def run(self, run_id: int) -> Run:
        with self._database.reading() as session:
            return queries.as_run(find(session, RunRow, run_id))

    def spec_of(self, run_id: int) -> Spec:
        with self._database.reading() as session:
            return find(session, RunRow, run_id).request.spec

    def runs(self, wanted: RunQuery | None = None) -> Page[RunSummary]:
        with self._database.reading() as session:
            return queries.runs(session, wanted or RunQuery())

    def annotate_run(self, run_id: int, changes: Annotations, caller: Caller = ANYONE_HERE) -> Run:
        with self._database.writing() as session:
            row = _own_run(session, run_id, caller)
            tags = row.tags or Tags()
            if changes.labels is not None:
                row.tags = tags = Tags(commit=tags.commit, labels=changes.labels)
            if changes.note is not None:
                row.note = changes.note.strip()
            row.keywords = keywords_of(tags, row.note)
            return queries.as_run(row)

    def estimate(self, spec: Spec, model_bytes: int | None, model_name: str | None) -> Estimate:
        with self._database.reading() as session:
            return estimate(session, spec, model_bytes, model_name)

    def result(self, run_id: int) -> Result:
        """Raises Conflict unless the run `has_result`."""
        with self._database.reading() as session:
            row = find(session, RunRow, run_id)
            if row.result is None:
                raise _why_no_result(row)
            return _labelled_result(row.result, row.tags)

    def result_so_far(self, run_id: int) -> Result:
        """Whatever has been built and measured. The targets still to come count as skipped."""
        with self._database.reading() as session:
            row = find(session, RunRow, run_id)
            if row.result is not None:
                return _labelled_result(row.result, row.tags)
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
            briefings = [each for x in runtimes if (each := briefing_for(session, run, x))]
        if not briefings:
            raise NotFound(
                f"Run {run_id} has no tuning records.", "A run with 'tune' in its spec makes them."
            )
        return records_file(briefings)

    # Workers

    def workers(self, cursor: int | None = None, limit: int = PAGE_SIZE) -> Page[Worker]:
        with self._database.reading() as session:
            return queries.workers(session, cursor, limit)

    def queue(self, cursor: int | None = None, limit: int = PAGE_SIZE) -> Page[QueuedJob]:
        with self._database.reading() as session:
            return queries.queue(session, cursor, limit)

    def _follow_hub(self, reference: str, name: str, owner: str | None) -> None:
        """Add a version only if the hub has moved on."""
        with self.temporary_folder() as scratch:
            found = self._inspector.hub_model(reference, scratch)
            manifest = found.stored(self._artifacts.keep)
        with self._database.writing() as session:
            lock_name(session.connection(), f"{ModelRow.__tablename__}/{name}")
            newest = queries.newest_model(session, name)
            if newest is None or newest.summary.origin != found.summary.origin:
                row = ModelRow(manifest=manifest, summary=found.summary, owner=owner)
                _add_version(session, row, name, reference)

    def _announce(self) -> None:
        announce_if_possible(self._database, self._broker)

    def _add_model(
        self, manifest: Manifest, summary: ModelSummary, name: str, filename: str, owner: str | None
    ) -> StoredModel:
        with self._database.writing() as session:
            row = ModelRow(manifest=manifest, summary=summary, owner=owner)
            return queries.as_model(_add_version(session, row, name, filename))

    def _check_and_store(
        self, file: Received, inspect: Callable[[Path, str, Path], Inspected[SummaryT]]
    ) -> tuple[Manifest, SummaryT]:
        with self.temporary_folder() as unpacked:
            inspected = inspect(file.path, file.filename, unpacked)
            known = {file.path: file.digest}
            manifest = inspected.stored(lambda path: self._artifacts.keep(path, known.get(path)))
        return manifest, inspected.summary


def _add_version(session: Session, row: UploadRowT, name: str, filename: str) -> UploadRowT:
    table = type(row)
    lock_name(session.connection(), f"{table.__tablename__}/{name}")
    newest = session.scalar(select(func.max(table.version)).where(table.name == name))
    row.name, row.version, row.filename = name, (newest or 0) + 1, filename
    row.created_at = clock(session)
    session.add(row)
    session.flush()
    return row


def _delete_upload(
    session: Session, row: UploadRow, used_by: ColumnElement[bool], caller: Caller
) -> None:
    """Its files stay until a clean-up, since others may have the same."""
    what = f"'{row.name}' v{row.version}"
    caller.require_to_own(row.owner, what)
    if runs := session.scalars(select(RunRow.id).where(used_by).order_by(RunRow.id).limit(6)).all():
        listed = ", ".join(map(str, runs[:5])) + (", …" if len(runs) > 5 else "")
        raise Conflict(f"{what} is used by runs: {listed}.", "Delete those first.")
    session.delete(row)


def _own_run(session: Session, run_id: int, caller: Caller) -> RunRow:
    row = find(session, RunRow, run_id, lock=True)
    caller.require_to_own(row.owner, f"Run {run_id}")
    return row


def _run_with_key(session: Session, key: str) -> RunRow | None:
    lock_name(session.connection(), key)
    return session.scalar(select(RunRow).filter_by(idempotency_key=key))


def _labelled_result(result: Result, tags: Tags | None) -> Result:
    """With the labels of today, which may have changed since the run ended."""
    return result.model_copy(update=dict(tags or ()))


def _why_no_result(run: RunRow) -> Conflict:
    if run.status == "cancelled":
        return Conflict(f"Run {run.id} was cancelled, so it has no result.", "Start it again.")
    if run.status == "failed":
        return Conflict(f"Run {run.id} failed, and has no result.", run.failure or "")
    return Conflict(f"Run {run.id} has no result yet.", "Ask again once it has ended.")
