"""Make a run from the ids of its uploads, inside the caller's transaction."""

from sqlalchemy.orm import Session

from quantbench.errors import BadSpec
from quantbench.planning.request import RunRequest
from quantbench.planning.validation import check_request
from quantbench.schema.assets import Dataset, Model
from quantbench.schema.options.tags import keywords_of
from quantbench.schema.spec import Spec
from quantbench.server.db.engine import clock
from quantbench.server.db.queries import find
from quantbench.server.db.tables import DatasetRow, ModelRow, RunRow
from quantbench.server.queue import lifecycle


def checked_request(
    session: Session, spec: Spec, model_id: int, data_id: int | None, calibration_id: int | None
) -> RunRequest:
    request = RunRequest(
        spec=spec,
        model=stored_model(session, model_id, keep=True),
        data=stored_dataset(session, data_id, keep=True),
        calibration=stored_dataset(session, calibration_id, keep=True),
        brought=_brought(session, spec),
    ).with_defaults()
    check_request(request)
    return request


def add_run(session: Session, row: RunRow) -> RunRow:
    """`row` has its request, its uploads' ids and its owner."""
    row.created_at, row.tags = clock(session), row.request.tags
    row.note, row.keywords = "", keywords_of(row.request.tags, "")
    lifecycle.start_run(row, row.created_at)
    session.add(row)
    session.flush()
    return row


def stored_model(session: Session, model_id: int, *, keep: bool = False) -> Model:
    return Model.model_validate(find(session, ModelRow, model_id, keep=keep), from_attributes=True)


def stored_dataset(session: Session, data_id: int | None, *, keep: bool = False) -> Dataset | None:
    if data_id is None:
        return None
    return Dataset.model_validate(
        find(session, DatasetRow, data_id, keep=keep), from_attributes=True
    )


def _brought(session: Session, spec: Spec) -> dict[str, Model]:
    brought = {}
    for variant in spec.variants:
        if variant.file is not None:
            raise BadSpec(
                f"The variant '{variant.name}' names a file, and the server reads no paths.",
                "Upload the file as a model, and give its id as 'model_id'.",
            )
        if variant.model_id is not None:
            brought[variant.name] = stored_model(session, variant.model_id, keep=True)
    return brought
