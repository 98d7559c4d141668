"""What the service can do. The API's routes and the pages are thin layers over this.

Every method blocks, returns plain values, and raises a QuantbenchError that says what is wrong.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from quantbench.db import queries
from quantbench.db.engine import clock, lock_name
from quantbench.db.queries import find
from quantbench.db.tables import DatasetRow, ModelRow, RunRow, UploadRow
from quantbench.errors import BadSpec, Conflict, NotFound, suggest
from quantbench.inspection import Inspector
from quantbench.installation import Installation
from quantbench.jobs import lifecycle
from quantbench.jobs.dispatch import send_due_jobs
from quantbench.jobs.request import RunRequest
from quantbench.resources import Page, Preview, Run, RunSummary, StoredDataset, StoredModel, Worker
from quantbench.result import Result
from quantbench.sources import Dataset, Inspected, Manifest, Model, ModelSummary, SummaryT
from quantbench.spec import Spec

UploadRowT = TypeVar("UploadRowT", bound=UploadRow)

PAGE_SIZE = 50


@dataclass(frozen=True)
class Received:
    """A file that has arrived whole, is not yet checked, and will not be changed."""

    path: Path
    name: str
    filename: str
    digest: str | None = None  # if it was hashed on its way in


class Service:
    def __init__(self, installation: Installation, inspector: Inspector, scratch: Path) -> None:
        self.settings = installation.settings
        self._database = installation.database
        self._broker = installation.broker
        self._store = installation.store
        self._inspector = inspector
        self._scratch = scratch

    @contextmanager
    def temporary_folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            yield Path(folder)

    # Models and data sets

    def add_model(self, file: Received) -> StoredModel:
        manifest, summary = self._check_and_store(file, self._inspector.model)
        return self._add_model(manifest, summary, file.name, file.filename)

    def add_hub_model(self, reference: str, name: str) -> StoredModel:
        with self.temporary_folder() as scratch:
            inspected = self._inspector.hub_model(reference, scratch)
            manifest = inspected.stored(self._store.add)
        return self._add_model(manifest, inspected.summary, name, reference)

    def add_dataset(self, file: Received) -> StoredDataset:
        manifest, summary = self._check_and_store(file, self._inspector.data)
        with self._database.writing() as session:
            row = DatasetRow(manifest=manifest, summary=summary)
            return queries.as_dataset(_add_version(session, row, file.name, file.filename))

    def preview(self, spec: Spec, model_id: int, data_id: int) -> Preview:
        with self._database.reading() as session:
            model, data = _model(session, model_id), _dataset(session, data_id)
        return self._inspector.preview(RunRequest(spec=spec, model=model, data=data), self._store)

    def model(self, model_id: int) -> StoredModel:
        with self._database.reading() as session:
            return queries.as_model(find(session, ModelRow, model_id))

    def dataset(self, dataset_id: int) -> StoredDataset:
        with self._database.reading() as session:
            return queries.as_dataset(find(session, DatasetRow, dataset_id))

    def models(self, cursor: int | None = None, limit: int = PAGE_SIZE) -> Page[StoredModel]:
        with self._database.reading() as session:
            return queries.models(session, cursor, limit)

    def datasets(self, cursor: int | None = None, limit: int = PAGE_SIZE) -> Page[StoredDataset]:
        with self._database.reading() as session:
            return queries.datasets(session, cursor, limit)

    # Runs

    def start_run(
        self,
        spec: Spec,
        model_id: int,
        data_id: int | None = None,
        calibration_id: int | None = None,
    ) -> Run:
        with self._database.writing() as session:
            request = RunRequest(
                spec=spec,
                model=_model(session, model_id),
                data=_dataset(session, data_id),
                calibration=_dataset(session, calibration_id),
                brought=_brought(session, spec),
            )
            request.check()
            row = RunRow(
                request=request,
                model_id=model_id,
                data_id=data_id,
                calibration_id=calibration_id,
                created_at=clock(session),
            )
            lifecycle.start_run(row, row.created_at)
            session.add(row)
            session.flush()
            run = queries.as_run(row)
        send_due_jobs(self._database, self._broker)
        return run

    def cancel_run(self, run_id: int) -> Run:
        with self._database.writing() as session:
            row = find(session, RunRow, run_id, lock=True)
            lifecycle.cancel_run(row, clock(session))
            return queries.as_run(row)

    def run(self, run_id: int) -> Run:
        with self._database.reading() as session:
            return queries.as_run(find(session, RunRow, run_id))

    def runs(
        self, cursor: int | None = None, limit: int = PAGE_SIZE, *, model_name: str | None = None
    ) -> Page[RunSummary]:
        with self._database.reading() as session:
            return queries.runs(session, cursor, limit, model_name)

    def result(self, run_id: int) -> Result:
        """Raises Conflict unless the run `has_result`."""
        with self._database.reading() as session:
            row = find(session, RunRow, run_id)
            if row.result is None:
                raise _why_no_result(row)
            return row.result

    def result_file(self, run_id: int, file: str) -> Path:
        """Find a file by the name that the run's result gives it, such as variants/int8.onnx."""
        files = self.result(run_id).files
        if file not in files:
            raise NotFound(f"Run {run_id} has no file '{file}'.", suggest(file, files))
        return self._store.path(files[file])

    # Workers

    def workers(self, cursor: int | None = None, limit: int = PAGE_SIZE) -> Page[Worker]:
        with self._database.reading() as session:
            return queries.workers(session, cursor, limit)

    def _add_model(
        self, manifest: Manifest, summary: ModelSummary, name: str, filename: str
    ) -> StoredModel:
        with self._database.writing() as session:
            row = ModelRow(manifest=manifest, summary=summary)
            return queries.as_model(_add_version(session, row, name, filename))

    def _check_and_store(
        self, file: Received, inspect: Callable[[Path, str, Path], Inspected[SummaryT]]
    ) -> tuple[Manifest, SummaryT]:
        with self.temporary_folder() as unpacked:
            inspected = inspect(file.path, file.filename, unpacked)
            known = {file.path: file.digest}
            manifest = inspected.stored(lambda path: self._store.add(path, known.get(path)))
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


def _model(session: Session, model_id: int) -> Model:
    return Model.model_validate(find(session, ModelRow, model_id), from_attributes=True)


def _dataset(session: Session, dataset_id: int | None) -> Dataset | None:
    if dataset_id is None:
        return None
    return Dataset.model_validate(find(session, DatasetRow, dataset_id), from_attributes=True)


def _brought(session: Session, spec: Spec) -> dict[str, Model]:
    brought = {}
    for variant in spec.variants:
        if variant.file is not None:
            raise BadSpec(
                f"The variant '{variant.name}' names a file, and the server reads no paths.",
                "Upload the file as a model, and give its id as 'model_id'.",
            )
        if variant.model_id is not None:
            brought[variant.name] = _model(session, variant.model_id)
    return brought


def _why_no_result(run: RunRow) -> Conflict:
    if run.status == "cancelled":
        return Conflict(f"Run {run.id} was cancelled, so it has no result.", "Start it again.")
    if run.status == "failed":
        return Conflict(f"Run {run.id} failed, and has no result.", run.failure or "")
    return Conflict(f"Run {run.id} has no result yet.", "Ask again once it has ended.")
