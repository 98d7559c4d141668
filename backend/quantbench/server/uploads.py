"""Models and data sets: check, keep, list and delete them."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from sqlalchemy import ColumnElement, Text, cast, func, or_, select
from sqlalchemy.orm import InstrumentedAttribute, Session, aliased

from quantbench.errors import Conflict
from quantbench.planning.request import RunRequest
from quantbench.planning.validation import check_table_format
from quantbench.protocol.inspection import Inspector
from quantbench.protocol.resources import (
    ANYONE_HERE,
    PAGE_SIZE,
    Caller,
    Page,
    Preview,
    StoredDataset,
    StoredModel,
    Upload,
)
from quantbench.schema.assets import CHAT, TOKENIZER, Inspected, Manifest, ModelSummary, SummaryT
from quantbench.schema.options.preprocessing import GUESS, TableFormat
from quantbench.schema.spec import Spec
from quantbench.server.db.engine import clock, lock_name
from quantbench.server.db.queries import find, newest_model, page
from quantbench.server.db.search import matching_uploads
from quantbench.server.db.tables import DatasetRow, ModelRow, RunRow, ScheduleRow, UploadRow
from quantbench.server.installation import Installation
from quantbench.server.queue.starting import stored_dataset, stored_model
from quantbench.server.store.references import digests_in
from quantbench.storage.local import Store

UploadT = TypeVar("UploadT", bound=Upload)
UploadRowT = TypeVar("UploadRowT", bound=UploadRow)


@dataclass(frozen=True)
class Received:
    """A file that has arrived whole, is not yet checked, and will not be changed."""

    path: Path
    name: str
    filename: str
    digest: str | None = None  # if it was hashed on its way in
    owner: str | None = None


class Offered(NamedTuple, Generic[UploadT]):
    """Uploads to choose from. They are two lists, so that failed tries hide none that ran."""

    used: list[UploadT]  # by a run
    others: list[UploadT]


class Uploads:
    def __init__(self, installation: Installation, inspector: Inspector, scratch: Path) -> None:
        self._database, self._artifacts = installation.database, installation.artifacts
        self._inspector, self._scratch = inspector, scratch

    @contextmanager
    def temporary_folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            yield Path(folder)

    def add_model(self, file: Received) -> StoredModel:
        manifest, summary = self._check_and_store(file, self._inspector.model)
        return self._add_model(manifest, summary, file.name, file.filename, file.owner)

    def add_hub_model(self, reference: str, name: str, owner: str | None = None) -> StoredModel:
        with self.temporary_folder() as scratch:
            inspected = self._inspector.hub_model(reference, scratch)
            manifest = inspected.stored(self._artifacts.keep)
        return self._add_model(manifest, inspected.summary, name, reference, owner)

    def add_dataset(self, file: Received, table: TableFormat = GUESS) -> StoredDataset:
        manifest, summary = self._check_and_store(file, partial(self._inspector.data, table=table))
        with self._database.writing() as session:
            row = DatasetRow(manifest=manifest, summary=summary, owner=file.owner)
            return _as_dataset(_add_version(session, row, file.name, file.filename))

    def preview(self, spec: Spec, model_id: int, data_id: int) -> Preview:
        with self._database.reading() as session:
            model, data = stored_model(session, model_id), stored_dataset(session, data_id)
        request = RunRequest(spec=spec, model=model, data=data)
        check_table_format(request)
        companions = model.manifest.companions
        tokenizer = (companions[name] for name in (TOKENIZER, CHAT) if name in companions)
        with self.temporary_folder() as folder:
            self._artifacts.lend([*digests_in(data), *tokenizer], Store(folder))
            return self._inspector.preview(request, Store(folder))

    def model(self, model_id: int) -> StoredModel:
        with self._database.reading() as session:
            return _as_model(find(session, ModelRow, model_id))

    def dataset(self, dataset_id: int) -> StoredDataset:
        with self._database.reading() as session:
            return _as_dataset(find(session, DatasetRow, dataset_id))

    def models(
        self, cursor: int | None = None, limit: int = PAGE_SIZE, q: str = ""
    ) -> Page[StoredModel]:
        with self._database.reading() as session:
            query = select(ModelRow).where(matching_uploads(q, ModelRow))
            return page(session, ModelRow, query, _as_model, cursor, limit)

    def datasets(
        self, cursor: int | None = None, limit: int = PAGE_SIZE, q: str = ""
    ) -> Page[StoredDataset]:
        with self._database.reading() as session:
            query = select(DatasetRow).where(matching_uploads(q, DatasetRow))
            return page(session, DatasetRow, query, _as_dataset, cursor, limit)

    def models_to_offer(self) -> Offered[StoredModel]:
        with self._database.reading() as session:
            used, others = _to_offer(session, ModelRow, RunRow.model_id)
            return Offered([*map(_as_model, used)], [*map(_as_model, others)])

    def datasets_to_offer(self) -> Offered[StoredDataset]:
        with self._database.reading() as session:
            used, others = _to_offer(session, DatasetRow, RunRow.data_id, RunRow.calibration_id)
            return Offered([*map(_as_dataset, used)], [*map(_as_dataset, others)])

    def delete_model(self, model_id: int, caller: Caller = ANYONE_HERE) -> None:
        with self._database.writing() as session:
            row = find(session, ModelRow, model_id, lock=True)
            uses = or_(
                RunRow.model_id == model_id, RunRow.id.in_(_runs_bringing(session, model_id))
            )
            versions = session.scalar(select(func.count()).where(ModelRow.name == row.name))
            schedules = (
                each.name
                for each in session.scalars(select(ScheduleRow))
                if _brings(each.spec, model_id)
                or (each.model_name == row.name and versions == 1 and not each.hub)
            )
            _delete_upload(session, row, uses, next(schedules, None), caller)

    def delete_dataset(self, dataset_id: int, caller: Caller = ANYONE_HERE) -> None:
        with self._database.writing() as session:
            row = find(session, DatasetRow, dataset_id, lock=True)
            uses = or_(RunRow.data_id == dataset_id, RunRow.calibration_id == dataset_id)
            feeds = or_(ScheduleRow.data_id == dataset_id, ScheduleRow.calibration_id == dataset_id)
            schedule = session.scalar(select(ScheduleRow.name).where(feeds).limit(1))
            _delete_upload(session, row, uses, schedule, caller)

    def follow_hub(self, reference: str, name: str, owner: str | None) -> None:
        """Add a version only if the hub has moved on."""
        with self.temporary_folder() as scratch:
            found = self._inspector.hub_model(reference, scratch)
            manifest = found.stored(self._artifacts.keep)
        with self._database.writing() as session:
            lock_name(session.connection(), f"{ModelRow.__tablename__}/{name}")
            newest = newest_model(session, name)
            if newest is None or newest.summary.origin != found.summary.origin:
                row = ModelRow(manifest=manifest, summary=found.summary, owner=owner)
                _add_version(session, row, name, reference)

    def _add_model(
        self, manifest: Manifest, summary: ModelSummary, name: str, filename: str, owner: str | None
    ) -> StoredModel:
        with self._database.writing() as session:
            row = ModelRow(manifest=manifest, summary=summary, owner=owner)
            return _as_model(_add_version(session, row, name, filename))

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


def _to_offer(
    session: Session, table: type[UploadRowT], *uses: InstrumentedAttribute[Any]
) -> tuple[Sequence[UploadRowT], Sequence[UploadRowT]]:
    """Among those that no run uses, the newest version of each name goes first."""
    is_used = or_(*(table.id.in_(select(each).where(each.is_not(None))) for each in uses))
    later = aliased(table)
    is_replaced = select(later.id).where(later.name == table.name, later.version > table.version)
    newest = select(table).limit(PAGE_SIZE)
    return (
        session.scalars(newest.where(is_used).order_by(table.id.desc())).all(),
        session.scalars(
            newest.where(~is_used).order_by(is_replaced.exists(), table.id.desc())
        ).all(),
    )


def _brings(spec: Spec, model_id: int) -> bool:
    return any(variant.model_id == model_id for variant in spec.variants)


def _runs_bringing(session: Session, model_id: int) -> list[int]:
    """As a variant. The search of the text spares reading every run's request."""
    mentions = cast(RunRow.request, Text).regexp_match(f'"model_id": ?{model_id}[,}}]')
    found = session.execute(select(RunRow.id, RunRow.request).where(mentions))
    return [run_id for run_id, request in found if _brings(request.spec, model_id)]


def _delete_upload(
    session: Session,
    row: UploadRow,
    used_by: ColumnElement[bool],
    schedule: str | None,
    caller: Caller,
) -> None:
    """Its files stay until a clean-up, since others may have the same."""
    what = f"'{row.name}' v{row.version}"
    caller.require_to_own(row.owner, what)
    if schedule is not None:
        raise Conflict(f"The schedule '{schedule}' uses it.", "Change or delete that first.")
    if runs := session.scalars(select(RunRow.id).where(used_by).order_by(RunRow.id).limit(6)).all():
        listed = ", ".join(map(str, runs[:5])) + (", …" if len(runs) > 5 else "")
        raise Conflict(f"{what} is used by runs: {listed}.", "Delete those first.")
    session.delete(row)


def _as_model(row: ModelRow) -> StoredModel:
    return StoredModel.model_validate(row, from_attributes=True)


def _as_dataset(row: DatasetRow) -> StoredDataset:
    return StoredDataset.model_validate(row, from_attributes=True)
